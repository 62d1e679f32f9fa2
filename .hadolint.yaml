ignored:
  - DL3008 # Debian keeps only the newest version of a package, so a pin would soon break the build
  - DL3013 # the two unpinned Python tools only download and rename files, and are not shipped
  - DL3065 # --platform=$TARGETPLATFORM is redundant in Docker, but buildah needs it
