"""A secret given as a value or as a file that may be replaced while the process runs."""

from pathlib import Path

from pydantic import SecretStr

from authz.runtime.errors import SettingsError


class Secret:
    def __init__(self, name: str, value: SecretStr | None, file: Path | None) -> None:
        if (value is None) == (file is None):
            raise SettingsError(
                f"give either {name} or {name}_file "
                f"(--{name.replace('_', '-')}, or AUTHZ_{name.upper()})"
            )
        self._name = name
        self._file = file
        self._value = self._checked(value.get_secret_value()) if value is not None else self._read()

    def get(self) -> str:
        """The current value. A file caught in the middle of being replaced gives the last one."""
        if self._file:
            try:
                self._value = self._read()
            except SettingsError:
                return self._value
        return self._value

    def _read(self) -> str:
        assert self._file
        try:
            return self._checked(self._file.read_text(encoding="utf-8-sig"))
        except OSError as error:
            cause = error.strerror
        except UnicodeError:
            cause = "it is not UTF-8 text"
        raise SettingsError(f"{self._name}_file: cannot read {self._file}: {cause}")

    def _checked(self, text: str) -> str:
        text = text.strip()
        if not (text and text.isascii() and text.isprintable()):
            raise SettingsError(f"{self._name}: expected one line of printable ASCII")
        return text
