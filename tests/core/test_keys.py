import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from authz.core.keys import display_prefix, env_of, find_keys, lookup_hash, mint_key, redact_keys

BASE62 = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
PINNED = "kr_live_0123456789ABCDEFGHIJKLMNOPQRSTUV2u2PU6"


def test_the_format_is_pinned():
    assert env_of(PINNED.encode()) == "live"
    assert (
        lookup_hash(PINNED.encode()).hex()
        == "aa9ac1761b6efb795eb2fdc6db81fa9f0b4561fed378d0e51f7ec332a10e4399"
    )
    assert display_prefix(PINNED) == "kr_live_0123"


@given(st.from_regex("[a-z0-9]{2,16}", fullmatch=True), st.sampled_from(["live", "test"]))
def test_the_checksum_is_the_crc_in_base_62(prefix, env):
    key = mint_key(prefix, env)
    number = 0
    for digit in key[-6:]:
        number = number * 62 + BASE62.index(digit)
    assert number == zlib.crc32(key[:-6].encode())
    assert env_of(key.encode()) == env
    assert len(key) == len(prefix) + 44


def test_any_one_wrong_character_is_caught():
    for at, right in enumerate(PINNED):
        for wrong in set(BASE62) - {right}:
            assert env_of((PINNED[:at] + wrong + PINNED[at + 1 :]).encode()) is None


@pytest.mark.parametrize("text", ["", PINNED[:-1], PINNED + "0", PINNED + "\n", " " + PINNED])
def test_a_near_miss_is_not_well_formed(text):
    assert env_of(text.encode()) is None


def test_keys_are_found_in_text_even_when_letters_touch_them():
    other = mint_key("acme2", "test")
    text = f"GET /?key%3d{PINNED}abc é{other}\r\n{PINNED} {PINNED[:-1]}!"
    assert find_keys(text) == [PINNED, other]


@pytest.mark.parametrize("damaged", [PINNED, PINNED[:-2] + "zz", PINNED[:-3], PINNED + "x"])
def test_redaction_covers_a_mistyped_key(damaged):
    assert redact_keys(f"got {damaged}.") == "got kr_live_[redacted]."
