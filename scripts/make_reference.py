"""Regenerate the reference pages from the code: `python -m scripts.make_reference`."""

from scripts import make_cli_reference, make_python_reference, make_settings_reference

if __name__ == "__main__":
    for generator in (make_cli_reference, make_settings_reference, make_python_reference):
        generator.PAGE.write_text(generator.reference(), encoding="utf-8")
