"""The wheel, installed in a new environment outside the checkout, as a user would have it."""

import os
import site
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Installed:
    """Run `python` or `fedwarden` with `env=`, whose PATH finds both first."""

    root: Path
    env: dict[str, str]

    @property
    def python(self):
        return self.root / "bin/python"


def install(folder):
    """Build the wheel and install it alone. Its dependencies are this environment's."""
    root, wheels = folder / "environment", folder / "wheels"
    _run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", wheels, CHECKOUT)
    venv.create(root, symlinks=True)
    env = {
        name: value
        for name, value in os.environ.items()
        if name != "PYTHONPATH" and not name.startswith("FEDWARDEN_")
    }
    path = f"{root / 'bin'}{os.pathsep}{env['PATH']}"
    installed = Installed(root, env | {"PATH": path, "VIRTUAL_ENV": str(root)})
    pip = (sys.executable, "-m", "pip", "--python", installed.python)
    _run(*pip, "install", "--no-deps", "--no-index", *wheels.glob("*.whl"))

    # Python reads no .pth file in a folder that a .pth file adds, so the editable install of the
    # checkout stays out of sight.
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": root}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()) + "\n")
    probe = "import sys, fedwarden_cli; print(fedwarden_cli.__file__, *sys.path, sep='\\n')"
    found, *search = _run(installed.python, "-c", probe, cwd=folder, env=installed.env).splitlines()
    assert Path(found).is_relative_to(root), found
    assert not any(Path(each).is_relative_to(CHECKOUT / "src") for each in search), search
    return installed


def _run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
