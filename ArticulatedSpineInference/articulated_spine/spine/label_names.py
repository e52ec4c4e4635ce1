"""Reading levels and landmarks out of the names and numbers that other tools use."""

import re

from .levels import ORDER, SACRUM, USUAL, VERSE_NAMES

# The level of each label value. TotalSegmentator counts from the foot.
SCHEMES = {
    "verse": VERSE_NAMES,
    "totalsegmentator1": dict(enumerate(USUAL[-2::-1], 18)) | {92: SACRUM},
    "totalsegmentator2": dict(enumerate(USUAL[::-1], 26)) | {25: SACRUM},
}

# A landmark is the mean of these landmarks of the template.
LANDMARKS = {
    **{
        f"{side}_pedicle_{end}": (f"{side}_pedicle_{end}",)
        for side in ("left", "right")
        for end in ("top", "bottom")
    },
    "left_pedicle": ("left_pedicle_top", "left_pedicle_bottom"),
    "right_pedicle": ("right_pedicle_top", "right_pedicle_bottom"),
    "upper_endplate": ("upper_endplate",),
    "lower_endplate": ("lower_endplate",),
    "body_center": ("upper_endplate", "lower_endplate"),
}

_LEVEL = re.compile(r"(?<![a-z0-9])(c|th?|l|s)[ _]?0?(\d{1,2})(?![a-z0-9])")
_OTHER_STRUCTURE = re.compile(r"dis[ck]|ivd|rib|nerve|root|screw|cage|canal|cord|muscle")
_SYNONYMS = {"centre": "center", "centroid": "center", "superior": "upper", "inferior": "lower"}


def level_of(text: str) -> str | None:
    """The vertebra that "L1 vertebra", "vertebrae_L1" or "Th12 left pedicle" names.

    A bare number names none, nor does "L4-L5" or "L4 screw".
    """
    text = text.lower()
    found = {f"{letters[0].upper()}{int(number)}" for letters, number in _LEVEL.findall(text)}
    if "sacrum" in text:
        found.add(SACRUM)
    if len(found) != 1 or _OTHER_STRUCTURE.search(text):
        return None
    return next((level for level in found if level in ORDER), None)


def landmark_of(text: str) -> str | None:
    """The key of `LANDMARKS` whose words the text holds, in any order."""
    words = {_SYNONYMS.get(word, word) for word in re.findall("[a-z]+", text.lower())}
    for name in LANDMARKS:
        if words.issuperset(name.split("_")):
            return name
    return "body_center" if words & {"body", "center"} and "pedicle" not in words else None


# SNOMED CT. It has no T13 or L6.
SNOMED_CODES = dict(
    zip(
        USUAL,
        (
            *("14806007", "39976000", "113205007", "5329002", "36978003", "36054005", "87391001"),
            *("64864005", "53733008", "1626008", "73071006", "56401006", "45296009"),
            *("62487009", "11068009", "82687006", "7610001", "12989004", "23215003"),
            *("66794005", "14293000", "36470004", "11994002", "49668003", "65985001"),
        ),
        strict=True,
    )
)
WHOLE_SACRUM, ANY_VERTEBRA = "54735007", "51282000"


def snomed_term(level: str) -> tuple[str, str]:
    """The code and meaning of a level's label. That of S1 is the whole sacrum."""
    if level == SACRUM:
        return WHOLE_SACRUM, segment_name(level)
    if level in SNOMED_CODES:
        return SNOMED_CODES[level], segment_name(level)
    return ANY_VERTEBRA, "Vertebra"


def segment_id(level: str) -> str:
    """TotalSegmentator's name for the level."""
    return "sacrum" if level == SACRUM else f"vertebrae_{level}"


def segment_name(level: str) -> str:
    return "Sacrum" if level == SACRUM else f"{level} vertebra"


def terminology_entry(level: str) -> str:
    """The string that a Slicer segment carries."""
    kind = "^".join(snomed_term(level))
    return (
        "Segmentation category and type - DICOM master list~SCT^123037004^Anatomical Structure"
        f"~SCT^{kind}~^^~Anatomic codes - DICOM master list~^^~^^"
    )
