"""`python -m convlet_service` is the `convlet` command."""

from convlet_cli import main

if __name__ == "__main__":
    main()
