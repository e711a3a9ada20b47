"""Runs an experiment from a checkout: python run.py +experiment=quickstart"""

from runner.cli.main import main

if __name__ == "__main__":
    main()
