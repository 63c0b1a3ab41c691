"""Reading text however it was saved."""

import codecs
import os
import re
from pathlib import Path

from ctxflow.data import limits
from ctxflow.errors import InputError
from ctxflow.plugins.call import warn

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAMPLE = 256 * 1024
_CONTROL = re.compile("[\x00-\x08\x0e-\x19]")
_NOT_ASCII = re.compile("[^\x00-\x7f]+")
_KANA = re.compile("[\u3041-\u30ff]")
# How Polish, Czech and Turkish letters look when they are read as cp1252.
_OTHER_LATIN = re.compile("[£¥¹³¼¾](?=[a-z])|(?<=[a-z])[¿Ÿýþð]")
_COMMON_HANGUL = frozenset("이다는의에을를가하고지기서로한은사리자도시대수어니일명름번호")


def read_text(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    max_bytes: int = limits.TEXT_FILE_BYTES,
) -> str:
    """A file's text, in whatever encoding it was saved, with `\\n` line ends.

    Raises InputError if the file is missing, larger than `max_bytes`, or not text.
    """
    try:
        with Path(path).open("rb") as file:
            data = file.read(max_bytes + 1)
    except FileNotFoundError:
        raise InputError(f"there is no file {path}; check the path") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder; name a file in it") from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes:,} bytes; use a smaller file")
    text = decode_text(data, name=str(path), encoding=encoding)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def decode_text(data: bytes, *, name: str = "the data", encoding: str | None = None) -> str:
    """Bytes as text, finding the encoding unless it is given. Errors call the bytes `name`."""
    codec = _marked(data) or encoding
    if codec in (None, "utf-8") and _is_padded_utf8(data):
        data = data.replace(b"\x00", b"")
    codec = codec or _find_encoding(data, name)
    try:
        text = data.decode(codec) if codec else None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise InputError(
            f"{name} is not valid {codec} at line {line}; repair that line and save it as UTF-8"
        ) from None
    except (LookupError, ValueError):
        raise InputError(f"unknown encoding `{codec}`; try utf-8, gbk or cp1252") from None
    if text is None or "\x00" in text or len(_CONTROL.findall(text[:4096])) > 8:
        raise InputError(f"{name} is not text in a known encoding; save it as UTF-8 text")
    return text.lstrip("\ufeff")


def find_encoding(data: bytes, *, name: str = "the data") -> str | None:
    """The codec in which `decode_text` would read it. None if it is not text."""
    return _marked(data) or _find_encoding(data, name)


def _marked(data: bytes) -> str | None:
    return next((codec for mark, codec in _MARKS if data.startswith(mark)), None)


def _find_encoding(data: bytes, name: str) -> str | None:
    if b"\x00" in data[:_SAMPLE]:
        return _unmarked_utf16(data[:_SAMPLE])
    if _is_mostly_utf8(data):
        return "utf-8"
    # Only lines with high bytes tell encodings apart, and they may come late in the file.
    sample = b"\n".join(line for line in data.splitlines() if not line.isascii())[:_SAMPLE]
    for codec, fits in (
        ("cp949", _is_korean),
        ("gb18030", _is_simplified_chinese),
        ("cp932", _is_japanese),
        ("cp1252", _is_western),
        ("cp950", _is_traditional_chinese),
    ):
        try:
            if fits(codecs.getincrementaldecoder(codec)().decode(sample)):
                return codec
        except UnicodeError:
            continue
    guess = _statistical_guess(data)
    if guess:
        warn(f"guessed that {name} is in {guess}; if its letters look wrong, save it as UTF-8")
    return guess


def _is_padded_utf8(data: bytes) -> bool:
    """Fixed-width exports leave NULs after their values."""
    if b"\x00" not in data or _unmarked_utf16(data[:_SAMPLE]):
        return False
    text = data.replace(b"\x00", b"").decode("utf-8", "replace")
    return bool(text) and "\ufffd" not in text and not _CONTROL.search(text)


def _unmarked_utf16(sample: bytes) -> str | None:
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if len(sample) % 2 or b"\x00\x00\x00" in sample or min(even, odd) * 2 > max(even, odd):
        return None
    codec = "utf-16-le" if odd > even else "utf-16-be"
    # A stray NUL is not enough: in UTF-16 the line ends must come out as line ends.
    line_ends = sample.decode(codec, "replace").count("\n")
    is_mostly_latin = max(even, odd) * 4 >= len(sample)
    keeps_lines = line_ends * 2 > sample.count(b"\n")
    return codec if is_mostly_latin or keeps_lines else None


def _is_mostly_utf8(data: bytes) -> bool:
    """True for damaged UTF-8 too: read as anything else, all of it would turn to nonsense."""
    text = data.decode("utf-8", "surrogateescape")
    broken = len(data) - len(text.encode("utf-8", "ignore"))
    whole = len(text) - len(text.encode("ascii", "ignore")) - broken
    return not broken or whole >= 3 * broken


# Statistical detectors need more text than a small sheet has, so the encodings that users meet
# most are recognised by whether the result is made of that script's everyday characters.


def _share(text: str, codec: str, low: bytes, high: bytes) -> float:
    """How much of the non-ASCII text lies between two codes of a national character set."""
    chars = "".join(_NOT_ASCII.findall(text))
    inside = sum(low <= char.encode(codec, "ignore") <= high for char in chars)
    return inside / max(len(chars), 1)


def _inside_latin_words(text: str) -> bool:
    """Two accented letters in a row (ÇÃ, öß) also read as one CJK character."""
    return all(
        len(run[0]) == 1 and re.search("[A-Za-z]", text[max(run.start() - 1, 0) : run.end() + 1])
        for run in _NOT_ASCII.finditer(text)
    )


def _is_korean(text: str) -> bool:
    chars = "".join(_NOT_ASCII.findall(text))
    common = sum(char in _COMMON_HANGUL for char in chars)
    return common >= max(3, len(chars) / 5) and _share(text, "cp949", b"\xa1", b"\xc9") > 0.95


def _is_simplified_chinese(text: str) -> bool:
    if _inside_latin_words(text) and _is_western(text.encode("gb18030").decode("latin-1")):
        return False
    punctuation = _share(text, "gb2312", b"\xa1", b"\xa4")
    everyday = punctuation + _share(text, "gb2312", b"\xb0", b"\xd8")
    return everyday >= 0.75 or (everyday >= 0.4 and _share(text, "gb2312", b"\xa1", b"\xf8") > 0.9)


def _is_japanese(text: str) -> bool:
    everyday = _share(text, "cp932", b"\x81", b"\x99")
    return everyday >= 0.8 and (bool(_KANA.search(text)) or not _inside_latin_words(text))


def _is_western(text: str) -> bool:
    """Accents and signs come singly or in pairs; other scripts come out as longer runs or as
    signs in the middle of words."""
    runs = [run.replace("\xa0", "") for run in _NOT_ASCII.findall(text)]
    odd = sum(
        len(run) > 2 or bool(re.search("[¤¦¨¬¯¸¶]|[¡-¿][À-ÿ]", run.lstrip("¿¡«"))) for run in runs
    )
    odd += len(_OTHER_LATIN.findall(text))
    return odd <= len(runs) / 5


def _is_traditional_chinese(text: str) -> bool:
    return _share(text, "cp950", b"\xa1", b"\xc7") >= 0.9


def _statistical_guess(data: bytes) -> str | None:
    from charset_normalizer import from_bytes

    likely = ["gb18030", "cp950", "cp932", "euc_jp", "cp949"]
    likely += ["cp1252", "cp1250", "cp1251", "cp1253", "cp1254"]
    best = from_bytes(data, cp_isolation=likely).best()
    return best.encoding if best else None
