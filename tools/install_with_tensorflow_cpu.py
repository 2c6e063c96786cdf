"""Install tfgraft in this Python, with `tensorflow-cpu` in place of `tensorflow`.

pip cannot do that by itself: tfgraft and tf-keras both ask for `tensorflow`, which would overwrite
the files of `tensorflow-cpu`. Arguments, such as `--quiet`, go to pip.
"""

import subprocess
import sys
import tomllib
from importlib import invalidate_caches, metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def install(*arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "install", *sys.argv[1:], *arguments]
    if status := subprocess.run(command, check=False).returncode:
        sys.exit(status)


def main() -> None:
    if any(metadata.distributions(name="tensorflow")):
        sys.exit(f"This Python has tensorflow, so `pip install {ROOT}` is all that it needs.")
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [keras_2] = [each for each in wanted if each.startswith("tf-keras")]
    install(*(each.replace("tensorflow", "tensorflow-cpu") for each in wanted if each != keras_2))
    invalidate_caches()
    major, minor, *_ = metadata.version("tensorflow-cpu").split(".")
    install("--no-deps", f"{keras_2},=={major}.{minor}.*", str(ROOT))


if __name__ == "__main__":
    main()
