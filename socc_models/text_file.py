"""Reading a user's file, with a size limit and one clear error."""

from pathlib import Path

from socc_models.errors import ProblemError


def read_text(path: Path, max_bytes: int) -> str:
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise ProblemError(f"it has {size:,} bytes, and socc reads at most {max_bytes:,}")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ProblemError(f"cannot read it: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ProblemError(
            "it is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8')"
        ) from None
