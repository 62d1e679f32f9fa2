# `convlet watch` beside an MQTT broker. docs/watch.md has the first steps.
name: convlet-watch

x-common: &common
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates by itself, so a log cannot fill a board's card

services:
  watch:
    <<: *common
    image: convlet-watch
    build:
      context: ../..
      args: {EXTRAS: watch}
    pull_policy: never # built here if it is missing
    user: ${OWNER:-1000:1000} # of ./data, so that its files stay yours to edit
    command: [watch, /data, --host=0.0.0.0]
    ports: ["8001:8001"]
    environment:
      CONVLET_API_KEY: ${CONVLET_API_KEY:?choose a password for the page}
      CONVLET_CACHE_DIR: /data/.cache
      CAMERA: ${CAMERA:?give the address of a camera}
      MQTT_PASSWORD: ${MQTT_PASSWORD:?choose a password for the broker}
    cap_drop: [ALL]
    read_only: true
    tmpfs: [/tmp]
    volumes: ["./data:/data"]

  mosquitto:
    <<: *common
    image: eclipse-mosquitto:2.0.22
    # Its one user is "convlet", for `watch` and for Home Assistant.
    command:
      - sh
      - -ec
      - |
        rm -f /tmp/passwords
        mosquitto_passwd -b -c /tmp/passwords convlet "$$MQTT_PASSWORD"
        chown mosquitto: /tmp/passwords
        printf 'listener 1883\npassword_file /tmp/passwords\n' > /tmp/mosquitto.conf
        exec mosquitto -c /tmp/mosquitto.conf
    ports: ["1883:1883"]
    environment:
      MQTT_PASSWORD: ${MQTT_PASSWORD}
