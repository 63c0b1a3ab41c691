"""Splits a text into the terms by which it is found.

Terms are kept in the store, so a change here needs a migration that indexes the texts again.
"""

import re
import threading
import unicodedata
import zlib
from functools import lru_cache

import Stemmer

# Scripts that are written without spaces, and Hangul, whose words take many endings.
UNSPACED = "\u0e00-\u0e7f\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U0002fa1f"
_WORD = re.compile(rf"([{UNSPACED}]+)|((?:[^\W_{UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+)")
_CLITIC = re.compile(r"(?:(?:ca|wo|do|does|did|is|are|was|were)?n['’]t|['’](?:s|d|m|ll|re|ve))\b")
_NUMBERED = re.compile(r"([a-z]{3,})([0-9]+)")
_ACCENT = re.compile("[\u0300-\u036f]")

_FUNCTION_WORDS = frozenset(
    """a about after again all also am an and any are as at be because been before being both but by
    can could did do does doing done during each for from had has have having he her here hers him
    his how i if in into is it its just me might more most much my no not of on or other our out
    over she should so some such than that the their them then there these they this those to too
    up us very was we were what when where which while who whom whose why will with would you your
    的 了 吗 呢 吧 啊 呀 么 我 你 您 他 她 它 们 是 在 有 和 与 也 都 就 还 很 这 那 哪
    个 什 怎 对 把 被 给 什么 怎么 我们 你们 他们 这个 那个 哪个 哪些 哪里 我的 你的
    是什 一下 请问""".split()  # noqa: SIM905
)
# Past forms and plurals that a stemmer cannot bring back to their word.
_FORMS = """become became, begin began begun, break broke broken, bring brought, build built,
    buy bought, catch caught, child children, choose chose chosen, come came, draw drew drawn,
    drink drank drunk, drive drove driven, eat ate eaten, fall fell fallen, feed fed, feel felt,
    fight fought, find found, fly flew flown, foot feet, forget forgot forgotten, get got gotten,
    give gave given, go went gone, grow grew grown, hear heard, hide hid hidden, hold held,
    keep kept, know knew known, lead led, learn learnt, lend lent, lose lost, make made, man men,
    mean meant, meet met, pay paid, person people, ride rode ridden, run ran, say said,
    see saw seen, sell sold, send sent, sing sang sung, sit sat, sleep slept, speak spoke spoken,
    spend spent, stand stood, steal stole stolen, swim swam swum, take took taken, teach taught,
    tell told, think thought, throw threw thrown, tooth teeth, understand understood,
    wake woke woken, wear wore worn, win won, woman women, write wrote written"""
_IRREGULAR = {form: base for base, *forms in map(str.split, _FORMS.split(",")) for form in forms}
_stemmer = Stemmer.Stemmer("english", 0)
_stemmer_guard = threading.Lock()


def terms(text: str) -> list[str]:
    """Return the stems of a text's words, without stop words.

    Text in a script without spaces gives its characters and their pairs, with no dictionary.
    """
    found: list[str] = []
    plain = _CLITIC.sub("", unicodedata.normalize("NFKC", text).casefold())
    for run, word in _WORD.findall(plain):
        pieces = (*run, *map(str.__add__, run, run[1:])) if run else _with_parts(word)
        found += (each if run else _stem(each) for each in pieces if each not in _FUNCTION_WORDS)
    return found


def _with_parts(word: str) -> tuple[str, ...]:
    """Return a word, and its parts if it ends in digits, so that `iphone` finds `iphone15`."""
    match = _NUMBERED.fullmatch(word)
    return (word, *match.groups()) if match else (word,)


def code_of(term: str) -> int:
    """Hash a term to a 32-bit number."""
    return zlib.crc32(term.encode())


@lru_cache(maxsize=100_000)
def _stem(word: str) -> str:
    if not word.isascii():
        word = _ACCENT.sub("", unicodedata.normalize("NFD", word))
    with _stemmer_guard:
        return str(_stemmer.stemWord(_IRREGULAR.get(word, word)))
