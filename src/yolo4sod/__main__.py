"""`python -m yolo4sod` is the same program as `yolo4sod`."""

from yolo4sod.cli.main import main

if __name__ == "__main__":
    main()
