"""An alignment as a chain of steps, and the words that it spells."""

import codecs
import itertools
import unicodedata
from dataclasses import dataclass

from rnnlm_cli.recognition.ctc.inputs.labels import Labels
from rnnlm_cli.recognition.tree.prefixes import is_byte
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.word_ends import needs_no_space

_Utf8 = codecs.getincrementaldecoder("utf-8")


@dataclass(slots=True, eq=False, repr=False)
class Step:
    """A label that lasts from its frame until the next step. Alignments share earlier steps."""

    earlier: "Step | None"  # None where the words before it are final
    frame: int
    label: int
    sound_log_prob: float  # of the alignment before this frame
    text_log_prob: float  # the language model's, of the text before this frame

    def chain(self, since_frame: int = -1) -> list["Step"]:
        """The steps up to this one, from the one that is under way in that frame."""
        steps = [self]
        step = self
        while step.earlier and step.frame > since_frame:
            step = step.earlier
            steps.append(step)
        steps.reverse()
        return steps


@dataclass(slots=True)
class Spoken:
    """A word of an alignment. In a text without spaces, it is one character."""

    letters: str
    first: Step
    after: Step  # the step that follows its last label
    gap: str = ""  # a space, if one follows it

    @property
    def text(self) -> str:
        return normalise(self.letters)


def spoken_words(steps: list[Step], labels: Labels) -> list[Spoken]:
    """The last step only marks where the one before it ends."""
    words: list[Spoken] = []
    word = None
    utf8 = None  # while a character lacks some of its bytes
    first = steps[0]  # where the character began
    for step, after in itertools.pairwise(steps):
        text = labels.texts[step.label]
        if not text:
            continue
        if utf8 is None:
            first = step
        if utf8 or is_byte(text[-1]):
            utf8 = utf8 or _Utf8("ignore")
            text = utf8.decode(text.encode(errors="surrogateescape"))
            if not utf8.getstate()[0]:
                utf8 = None
        for character in text:
            if character.isspace():
                if word:
                    word.gap = " "
                word = None
            elif word and (labels.word_spaces or _goes_on(word.letters, character)):
                word.letters += character
                word.after = after
            elif character != "\ufeff":
                word = Spoken(character, first, after)
                words.append(word)
    return words


def _goes_on(letters: str, character: str) -> bool:
    if needs_no_space(character) or needs_no_space(letters[0]):
        return unicodedata.category(character).startswith("M")  # such as a vowel sign of Thai
    return True


def may_end_a_word(text: str) -> bool:
    """Whether a label that writes this text can."""
    return any(letter == " " or needs_no_space(letter) or is_byte(letter) for letter in text)


def joined(words: list[Spoken]) -> str:
    return "".join([word.text + word.gap for word in words])
