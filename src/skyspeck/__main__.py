"""`python -m skyspeck`, which is also how torchrun starts it."""

from skyspeck.cli.main import main

if __name__ == "__main__":
    main()
