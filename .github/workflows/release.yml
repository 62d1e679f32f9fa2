# For a tag such as v1.2.0: publishes the very wheels and images that CI has just tried, as a
# release of this repository and in its container registry.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v7
      - name: The tag names the version in pyproject.toml
        shell: python
        run: |
          import os, sys, tomllib
          with open("pyproject.toml", "rb") as file:
              version = tomllib.load(file)["project"]["version"]
          if os.environ["GITHUB_REF_NAME"] != f"v{version}":
              sys.exit(f"pyproject.toml has version {version}, so the tag must be v{version}.")

  ci:
    needs: version
    uses: ./.github/workflows/ci.yml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    defaults:
      run:
        shell: bash # which brings pipefail
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      - uses: actions/download-artifact@v8
        with:
          pattern: image-*
          merge-multiple: true
      - uses: docker/login-action@v4
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Push one image for both architectures
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          for arch in amd64 arm64; do
            docker load --input "image-$arch.tar"
            docker tag "convlet:$arch" "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          digest=$(docker buildx imagetools inspect --format '{{json .Manifest}}' "$image" | jq -er .digest)
          echo "$image@$digest" > dist/image.txt
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        working-directory: dist
        run: |
          sha256sum convlet-* > SHA256SUMS
          options=(--repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes)
          if [[ $GITHUB_REF_NAME =~ (a|b|rc|dev)[0-9]+$ ]]; then options+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" ./* "${options[@]}" \
            --notes "The image, for amd64 and arm64: \`$(cat image.txt)\`"
