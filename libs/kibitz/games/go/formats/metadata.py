"""Parses the komi, result and rule set of a game file, from English, Chinese, Japanese or Korean."""

import re
import unicodedata
from contextlib import suppress
from enum import StrEnum

from kibitz.errors import NotationError
from kibitz.games.go.kernels.board import BLACK, DRAW, VOID, WHITE
from kibitz.games.go.kernels.limits import MAX_SIZE
from kibitz.games.go.notation import AMBIGUOUS_KOMI_VALUES, Result, parse_result

MAX_METADATA_LENGTH = 256
POINTS_PER_STONE = 2  # Chinese scoring compares one color's area with half of the board
MIN_MARGIN = 0.1
MAX_MARGIN_STONES = 170  # a larger number of stones is the winner's area


class RuleSet(StrEnum):
    """The values are KataGo's names."""

    JAPANESE = "japanese"
    CHINESE = "chinese"
    AGA = "aga"
    NEW_ZEALAND = "new-zealand"
    ING = "ing"
    TROMP_TAYLOR = "tromp-taylor"

    @property
    def allows_suicide(self) -> bool:
        return self in (RuleSet.NEW_ZEALAND, RuleSet.ING, RuleSet.TROMP_TAYLOR)

    def compute_handicap_compensation(self, stone_count: int) -> int:
        """Return the points that White receives beyond the komi for `stone_count` handicap stones."""
        if stone_count < 2:
            return 0
        return {RuleSet.CHINESE: stone_count, RuleSet.AGA: stone_count - 1}.get(self, 0)


_RULE_SET_PATTERNS = {
    RuleSet.AGA: "aga|bga|american|british|french",  # first, as they may name either scoring method
    RuleSet.JAPANESE: "jap|jp|korea|territory|日本|日式|韩|韓|数目|數目|한국|일본",
    RuleSet.NEW_ZEALAND: "nz|zealand",
    RuleSet.ING: "goe|^ing|应氏|應氏",
    RuleSet.TROMP_TAYLOR: "tromp",
    RuleSet.CHINESE: "chin|cn|中国|中國|中式|数子|數子|중국",
}

_COLOR_PATTERN = r"(?<![a-z])(?:black|white|b|w)(?![a-z])|黑|黒|白|흑|백|先番"
_BLACK_NAMES = ("black", "b", "黑", "黒", "흑", "先番")
_WIN_PATTERN = r"\+|\bw[io]n|\bbeats?\b|\bvictor|胜|勝|赢|贏|승"
_NEGATION_PATTERN = r"\b(?:not|never)|n't|未|没有?"
_LOSS_PATTERN = r"\blos[est]|负|負|败|敗|(?<!认)输|(?<!認)輸|패"
# Without one of the words above, these describe what the loser did, unless "by" or "on" precedes them.
_RESIGNATION_PATTERN = r"resign|surrender|concede|g[ai]ves? up|认输|認輸|投了|投子|投降"
_LOSS_CAUSE_PATTERN = (
    rf"{_RESIGNATION_PATTERN}|forfeit|time|disconnect|超时|超時|弃权|棄權|切れ|기권|시간 ?초과"
)
# The text that may follow a color for it to be the winner without a word such as "wins", as in "B 3.5".
_IMPLICIT_WIN_PATTERN = (
    r"(?:[\W\d]|by|and|a|half|points?|pts?|stones?|[棋方番目子点點半又집반]|中盘|中盤|中押し?|불계)*+"
)
_REASON_PATTERNS = {
    "T": r"\btime(?! penalty)|\+ ?t\b|超时|超時|时间|時間|切れ|시간",
    "F": r"forfeit|default|offline|\+ ?f\b|弃权|棄權|棄権|不战|不戰|不戦|犯规|犯規|反則|기권|부전|반칙|몰수",
    "R": rf"{_RESIGNATION_PATTERN}|\+ ?r(?:es)?\b|中盘|中盤|中押|不计|不計|불계",
}
_DRAW_PATTERN = r"draw|jigo|\btied?\b|^0(?:\.0+)?$|^=$|和棋|和局|平局|^和$|持碁|ジゴ|引き?分|무승부|빅"
_VOID_PATTERN = (
    r"void|unknown|unfinished|incomplete|no ?result|not |none|null|n/a|suspend|adjourn|abort|abandon|cancel"
    r"|annul|interrupt|progress|playing|ongoing|both|triple ko|^[-?*]+$|无胜负|無勝負|无效|無效|無効|无结果"
    r"|未完|未结束|未知|不明|不详|不詳|中断|中斷|中止|打挂|打掛|打ち掛|封盘|封盤|双负|雙負|両負|三劫|무효|중단"
)
# Numbers in a result that are not its margin.
_NON_MARGIN_NUMBER_PATTERN = r"\d+ ?(?:手|수|moves?\b)|moves? (?:after |beyond )?\d+|komi:? [\d.]+"
_NO_KOMI_PATTERN = (
    r"^(?:no|none|no komi|无|無|[让讓授]\d子)$|不贴|不貼|无贴|無貼|让先|讓先|定先|なし|無し|없음|정선"
)
_UNKNOWN_KOMI_PATTERN = r"^[-?]*$|unknown|null|undefined|n/a|nan|未知|不明|不详|不詳"
_REVERSE_KOMI_PATTERN = (
    r"^-|(?<!\d)-[\d.]|reverse|minus|white (?:give|pay)|black (?:get|receive|take)|(?:to|for) black"
    r"|倒贴|倒貼|反贴|反貼|白贴|白貼|逆|역"
)
_STONE_UNIT_PATTERN = r"子|\bstones?\b|\bzi\b"
_HALF_PATTERN = r"半|반|\bhalf\b"

_CHINESE_DIGITS = "零一二三四五六七八九"
_CHINESE_DIGIT_VALUES = {digit: value for value, digit in enumerate(_CHINESE_DIGITS)} | {"两": 2, "兩": 2}
_ENGLISH_UNITS = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
).split()
_ENGLISH_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_ENGLISH_NUMBER_VALUES = {word: value for value, word in enumerate(_ENGLISH_UNITS)} | {
    word: 10 * index for index, word in enumerate(_ENGLISH_TENS, 2)
}
_ENGLISH_NUMBER_PATTERN = re.compile(
    rf"\b(?:({'|'.join(_ENGLISH_TENS)})[ -])?({'|'.join(_ENGLISH_NUMBER_VALUES)})\b"
)
_QUANTITY_PATTERN = re.compile(
    r"(?:(?P<whole>\d{1,4}(?:\.\d*)?|\.\d+)(?![\d/]))?"
    r"(?:[ 又と目子点點집-]*(?P<numerator>\d)/(?P<denominator>[24])(?!\d))?"
)

_KEYWORD_CHARACTERS = frozenset(
    "".join(
        (
            *_RULE_SET_PATTERNS.values(),
            *_REASON_PATTERNS.values(),
            *(
                _COLOR_PATTERN,
                _WIN_PATTERN,
                _LOSS_PATTERN,
                _DRAW_PATTERN,
                _VOID_PATTERN,
                _NO_KOMI_PATTERN,
                _UNKNOWN_KOMI_PATTERN,
                _REVERSE_KOMI_PATTERN,
                _HALF_PATTERN,
            ),
            *_CHINESE_DIGIT_VALUES,
            "十分之又目子点點집コミ덤¼½¾",
        )
    )
) - set(map(chr, range(128)))


def decode_metadata_value(value: bytes, charset: str) -> str:
    """Decode `value`, or raise UnicodeError if it has no known komi, result or rules keyword in `charset`.

    A legacy code page decodes most bytes of another, which would turn `6目半` into a 6 and unrelated text.
    """
    text = value.decode(charset).strip()[:MAX_METADATA_LENGTH]
    main_text = _remove_parentheticals(text)
    is_recognized = unicodedata.normalize("NFKC", main_text).isascii() or _KEYWORD_CHARACTERS.intersection(
        main_text
    )
    if charset != "utf-8" and not is_recognized:
        raise UnicodeError(f"no known term in {charset}")
    return text


def _convert_chinese_number(match: re.Match[str]) -> str:
    total = digit = 0
    for character in match[0]:
        if character in "十百":
            total, digit = total + (digit or 1) * (10 if character == "十" else 100), 0
        else:
            digit = 10 * digit + _CHINESE_DIGIT_VALUES[character]
    return str(total + digit)


def _convert_english_number(match: re.Match[str]) -> str:
    return str(sum(_ENGLISH_NUMBER_VALUES[word] for word in match.groups() if word))


def _normalize_text(text: str) -> str:
    """Return `text` in lower case, with its numbers in ASCII digits and its fractions as `3/4`."""
    text = unicodedata.normalize("NFKC", re.sub("(?=[¼½¾])", " ", text)).lower()
    text = " ".join(text.replace("\N{FRACTION SLASH}", "/").replace("\N{MINUS SIGN}", "-").split())
    text = re.sub(f"[{''.join(_CHINESE_DIGIT_VALUES)}十百]+(?!劫)", _convert_chinese_number, text)
    text = _ENGLISH_NUMBER_PATTERN.sub(_convert_english_number, text)
    text = re.sub(r"(\d)分[之の](\d)", r" \2/\1", text)
    return re.sub(r"(?<=\d)(?:[,点點]| point )(?=\d+(?![\d/]))", ".", text)


def _find_quantity(text: str) -> float | None:
    """Return the only number in normalized `text`, such as `6.5`, `3 3/4` or `6目半`; None if it has none."""
    matches = [match for match in _QUANTITY_PATTERN.finditer(text) if match[0]]
    if len(matches) > 1 or re.search(r"\d", _QUANTITY_PATTERN.sub("", text)):
        raise NotationError("has more than one number")
    half = 0.5 if re.search(_HALF_PATTERN, text) else 0
    if not matches:
        return half or None
    whole, numerator, denominator = matches[0].groups()
    if half and (numerator or re.search(r"\.|子.*半[目点點]", text)):
        raise NotationError("has more than one number")
    return float(whole or 0) + (int(numerator) / int(denominator) if numerator else 0) + half


def _remove_parentheticals(text: str) -> str:
    return re.sub(r"[({][^(){}]*[)}]", " ", text).strip() or text


def parse_rule_set(text: str) -> RuleSet | None:
    """Return the rule set that `text` names, or None if it is not recognized."""
    text = text.lower()
    return next((name for name, pattern in _RULE_SET_PATTERNS.items() if re.search(pattern, text)), None)


def parse_komi(text: str, rule_set: RuleSet | None = None, *, is_fox: bool = False) -> float | None:
    """Return the komi in points, or None if `text` says that it is unknown.

    Servers also write it in hundredths, and in stones. Fox always writes hundredths, and 0 for unknown.
    """
    text = _remove_parentheticals(_normalize_text(text))
    if re.search(_UNKNOWN_KOMI_PATTERN, text) or is_fox and text == "0":
        return None
    if re.search(_NO_KOMI_PATTERN, text):
        return 0.0
    if (komi := _find_quantity(text)) is None:
        raise NotationError("is not a komi such as 6.5")
    is_in_stones = bool(re.search(_STONE_UNIT_PATTERN, text))
    exceeds_board = komi > MAX_SIZE**2 and (komi % 100 or "." not in text)
    if komi % 25 == 0 and (is_fox or exceeds_board or komi in AMBIGUOUS_KOMI_VALUES):
        komi /= 100
        is_in_stones = rule_set == RuleSet.CHINESE and 1 <= komi <= 4
    if is_in_stones or komi % 0.5 == 0.25:
        komi *= POINTS_PER_STONE
    if komi % 1:  # any other fraction gives the same winner as 0.5
        komi = komi // 1 + 0.5
    return -komi if komi and re.search(_REVERSE_KOMI_PATTERN, text) else komi


def _is_implicit_winner(prefix: str, clause: str) -> bool:
    """Return whether the color between `prefix` and `clause` is the winner, as in `B 3.5`."""
    if re.search(f"{_LOSS_PATTERN}|{_LOSS_CAUSE_PATTERN}", prefix) or re.match(r" ?-\d", clause):
        return False
    return bool(re.fullmatch(_IMPLICIT_WIN_PATTERN, clause))


def _find_winner(text: str) -> int:
    """Return the color that wins by every clause of `text`. A clause starts at each color's name."""
    prefix, *parts = re.split(f"({_COLOR_PATTERN})", text)
    if parts and re.search(r"\b(?:winner|won by|win for)\b", prefix):
        parts[1] += " wins"
    stated_winners, named_colors = set[int](), set[int]()
    for name, clause in zip(parts[::2], parts[1::2], strict=True):
        color, opponent = (BLACK, WHITE) if name in _BLACK_NAMES else (WHITE, BLACK)
        named_colors.add(color)
        if "+" not in clause and re.search(
            rf"(?:{_NEGATION_PATTERN}) ?(?:{_WIN_PATTERN}|{_LOSS_PATTERN}|resign)", clause
        ):
            raise NotationError("does not state which color won")
        if re.search(_WIN_PATTERN, clause):
            stated_winners.add(color)
        elif re.search(_LOSS_PATTERN, clause):
            stated_winners.add(opponent)
        elif re.search(_LOSS_CAUSE_PATTERN, clause):
            if len(name) == 1 and re.fullmatch(r"[ -]*(?:resign|forfeit|time)", clause):
                raise NotationError("does not state whether that color won or lost")
            stated_winners.add(color if re.match(r"\W*(?:by|on) ", clause) else opponent)
    if parts and not stated_winners and not _is_implicit_winner(prefix, parts[-1]):
        raise NotationError("does not state whether that color won or lost")
    if len(winners := stated_winners or named_colors) != 1:
        raise NotationError("does not name one winner; write it as B+3.5, W+R, B+T, W+F, 0 or Void")
    return winners.pop()


def parse_result_text(text: str) -> Result:
    """Parse a result in SGF's notation or in words. A margin that names stones is converted to points."""
    with suppress(NotationError):
        return parse_result(text)
    text = _normalize_text(text)
    if re.search(_COLOR_PATTERN, main_text := _remove_parentheticals(text)):
        text = main_text
    text = re.sub(_NON_MARGIN_NUMBER_PATTERN, " ", text).strip()
    if not re.search(rf"(?:{_COLOR_PATTERN}).*(?:{_WIN_PATTERN})", text):
        if re.search(_VOID_PATTERN, text):
            return Result(VOID)
        if re.search(_DRAW_PATTERN, text):
            return Result(DRAW)
    winner = _find_winner(text)
    for reason, pattern in _REASON_PATTERNS.items():
        if re.search(pattern, text):
            return Result(winner, reason)
    margin = None
    with suppress(NotationError):
        margin = _find_quantity(text)
    if margin and re.search(_STONE_UNIT_PATTERN, text):
        margin = margin * POINTS_PER_STONE if margin < MAX_MARGIN_STONES else None
    return Result(winner, f"{margin:g}" if margin and MIN_MARGIN <= margin < 1000 else "")
