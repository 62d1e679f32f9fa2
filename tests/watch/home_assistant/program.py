"""Runs Home Assistant with only its MQTT integration, in Home Assistant's own Python.

program.py FOLDER PORT USER PASSWORD   prints a line of JSON for each change of a sensor
program.py --requirements              prints what has to be installed beside homeassistant
"""

import asyncio
import json
import sys
from importlib.resources import files


def requirements(domain):
    manifest = json.loads(
        (files("homeassistant") / f"components/{domain}/manifest.json").read_text()
    )
    yield from manifest.get("requirements", ())
    for other in manifest.get("dependencies", ()):
        yield from requirements(other)


async def run(folder, port, user, password):
    from homeassistant import auth, bootstrap, config_entries, core, loader, setup

    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    assert await setup.async_setup_component(hass, "http", {})
    await hass.async_start()

    def show(event):
        state = event.data["new_state"]
        print(json.dumps({event.data["entity_id"]: state and state.state}), flush=True)

    hass.bus.async_listen("state_changed", core.callback(show))
    flow = await hass.config_entries.flow.async_init("mqtt", context={"source": "user"})
    answers = {"broker": "127.0.0.1", "port": int(port), "username": user, "password": password}
    answers["other_settings"] = {"set_client_cert": False, "set_ca_cert": "off"}
    done = await hass.config_entries.flow.async_configure(flow["flow_id"], answers)
    assert done["type"] == "create_entry", done
    await asyncio.sleep(600)  # it is killed sooner


if __name__ == "__main__":
    if sys.argv[1] == "--requirements":
        print(*{each for domain in ("mqtt", "hassio", "sensor") for each in requirements(domain)})
    else:
        asyncio.run(run(*sys.argv[1:]))
