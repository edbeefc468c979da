"""Takes an object's values out of a server's refusals and warnings, and leaves the cause in.

What a server says about a write goes on to logs, results, the audit record, Flower and webhooks. It may quote any part
of the object: the API server prints a Job's whole pod template to say that it is immutable, and an admission webhook
or policy can echo whatever it likes. A message is therefore cleaned in three passes.

1. By shape. Printed structures go, and so does whatever follows "Invalid value:" and its kin. This pass also catches
   values that Deadhead has never seen, such as those that a mutating webhook has added.
2. Known phrases stay whole. They name the field, the kind of error and who refused.
3. In the rest, every word goes that is part of one of the object's values, plain or encoded.

The third pass needs the object as the server has it, and a deletion may hold only its outline. So the object is read
once more after a refusal. If that fails, its values are unknown, and only names and common words stay.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from deadhead.base.errors import DeadheadError
from deadhead.fleet.object_values import SHORTEST_EMBEDDED, ObjectValues
from deadhead.fleet.refusal_wording import COMMON_WORDS, KNOWN_PHRASE
from deadhead.kube.cluster import Cluster
from deadhead.kube.objects import Obj
from deadhead.kube.secrets import is_secret
from deadhead.kube.server_warnings import announce, collect_warnings, divert_warnings

T = TypeVar("T")

WITHHELD = "***"

_ANSWER = re.compile(r"(?P<head>cluster \S+ answered (?P<status>\d+): )(?P<words>.*)", re.DOTALL)
"""Splits the Kubernetes client's error into Deadhead's own words and the server's."""
_PASSING_STATUSES = (401, 404, 408, 409, 410, 429, 502, 503, 504)
"""Answers with these statuses are about the server or the request, and not about what the object holds."""
_FROM_ADMISSION = re.compile(r"admission|webhook|denied|forbidden|invalid", re.IGNORECASE)
"""Recognises a refusal by admission or validation, since a webhook can answer with any status."""

_STRING = r'"(?:[^"\\]|\\.)*"'
_STRUCTURE_START = re.compile(r"""[&*\w.\[\]]*\{(?!\d+(?:,\d*)?\})|\bmap\[|(?<![\w\]])\[(?=["']|\d+[ ,])""")
"""Matches the opening of `{...}`, `&v1.Secret{...}`, `map[...]` or a list of strings or numbers.

It does not match a regular expression's `{4,8}`, or the index in a field's path.
"""
_STRING_OR_BRACKET = re.compile(rf"{_STRING}|[{{}}\[\]]")
_REPORTED_VALUE = re.compile(rf"((?:(?:Invalid|Unsupported|Duplicate) value|Not found): )({_STRING}|\"\S*|-?\d[\w.]*)")
"""Matches a label such as `Invalid value: ` in its first group, and the value that follows in its second."""
_CUT = "…"
"""Marks where the middle of a long message was left out."""
_WORD = re.compile(r"\w(?:[-\w./@+%]*\w)?")
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]+(?:[A-Z][a-z]{2,})*(?:[-./][a-z]+)*|[A-Z]{1,6}|\d{1,3}")
"""Matches an ordinary or camel-case word, a short acronym or a small number."""
_ENCODED = re.compile(r"(?=[a-zA-Z+/]*\d)[a-zA-Z\d+/]{32,}")
"""Matches a long run of letters and digits, which looks like base64 or hex."""
_WITHHELD_RUN = re.compile(r"\*{3}(?:[\s=]*\*{3})*=*")
"""Matches adjacent `***`, with any base64 padding that is left beside them."""
_PUNCTUATION = "\"'`()[],.:;"


def redact_refusal(
    call: Callable[[], T],
    obj: Obj,
    cluster: Cluster | None = None,
    *,
    other_versions: Sequence[Obj] = (),
    other_names: Iterable[str] = (),
) -> T:
    """Make a write about `obj`, and take the object's values out of the server's refusal and warnings.

    With `cluster`, the stored object is read after a refusal, so that more of the message can stay.
    `other_versions` are whole copies of the object that the caller has read. `other_names` may be shown.
    """
    known = _KnownVersions([obj, *other_versions])
    warnings: list[tuple[str, str]] = []
    try:
        with divert_warnings(lambda cluster_name, text: warnings.append((cluster_name, text))):
            reply = call()
        if warnings and isinstance(reply, dict) and reply.get("kind") == obj["kind"]:
            known.add_reply(reply)
        return reply
    except DeadheadError as error:
        # Any other error is in Deadhead's words, or comes from a service that has never seen the object.
        if answer := _ANSWER.fullmatch(str(error)):
            may_quote = int(answer["status"]) not in _PASSING_STATUSES or _FROM_ADMISSION.search(answer["words"])
            if may_quote and cluster:
                known.add_stored(cluster, obj)
            only_about_the_server = not may_quote and not is_secret(obj)
            redactor = _Redactor(known.versions, other_names, complete=known.complete or only_about_the_server)
            error.args = (answer["head"] + redactor.clean(answer["words"]),)
        raise
    finally:
        if warnings:
            redactor = _Redactor(known.versions, other_names, complete=known.complete)
            for cluster_name, text in warnings:
                announce(cluster_name, redactor.clean(text))


def redact_warning(text: str, versions: Sequence[Obj]) -> str:
    """Take the values of these whole versions of one object out of a warning."""
    return _Redactor(versions, (), complete=True).clean(text)


def _is_whole(obj: Obj) -> bool:
    """Tell an object from an outline, which has only metadata."""
    return bool(obj.keys() - {"apiVersion", "kind", "metadata"})


class _KnownVersions:
    """The versions of one object that `redact_refusal` has seen during one write."""

    def __init__(self, versions: list[Obj]) -> None:
        self.versions = versions
        self.complete = any(_is_whole(version) for version in versions)
        """Whether these versions hold every value that the server could quote."""

    def add_reply(self, reply: Obj) -> None:
        self.versions.append(reply)
        self.complete = self.complete or _is_whole(reply)

    def add_stored(self, cluster: Cluster, obj: Obj) -> None:
        """Add the object as the server has it, if the server has it. If it cannot be read, its values are unknown."""
        metadata = obj["metadata"]
        try:
            # Warnings are dropped. They would be about this read, which nobody has asked for.
            with collect_warnings():
                resource = cluster.resource(obj["apiVersion"], obj["kind"])
                stored = cluster.find(resource, metadata.get("namespace"), metadata["name"])
        except DeadheadError:
            self.complete = False
            return
        if stored:
            self.versions.append(stored)
            self.complete = True


class _Redactor:
    """Cleans messages about one object. Unless `complete`, the object may hold values that `versions` lack."""

    def __init__(self, versions: Sequence[Obj], other_names: Iterable[str], complete: bool) -> None:
        self._values = ObjectValues(versions, other_names)
        self._kind = versions[0]["kind"].casefold()
        self._is_secret = is_secret(versions[0])
        self._complete = complete

    def clean(self, message: str) -> str:
        message = _without_structures(message)
        message = _REPORTED_VALUE.sub(self._clean_reported_value, message)
        # The split puts the known phrases at the odd positions, and the free text around them at the even ones.
        parts = KNOWN_PHRASE.split(message)
        parts[::2] = map(self._clean_free_text, parts[::2])
        return _WITHHELD_RUN.sub(WITHHELD, "".join(parts))

    def _clean_reported_value(self, match: re.Match[str]) -> str:
        """Withhold what follows `Invalid value:` and its kin, unless that is one of the object's names."""
        label, value = match.groups()
        return match[0] if self._values.is_name(value.strip('"')) else label + WITHHELD

    def _clean_free_text(self, text: str) -> str:
        """Withhold whole values first, as they may span several words. Then judge each remaining word."""
        for value in self._values.quoted_in(text):
            if not self._is_public(value):
                text = self._without_value(text, value)
        return re.sub(r"\S+", self._clean_chunk, text)

    def _without_value(self, text: str, value: str) -> str:
        """Withhold the value, except where it is merely a part of a name, as `postgres` is of `postgres-0`."""
        names = [word.span() for word in _WORD.finditer(text) if self._is_public(word[0])]

        def replace(match: re.Match[str]) -> str:
            inside_a_name = any(start <= match.start() and match.end() <= end for start, end in names)
            return match[0] if inside_a_name else WITHHELD

        pattern = re.escape(value)
        if len(value) < SHORTEST_EMBEDDED:
            pattern = rf"(?<!\w){pattern}(?!\w)"
        return re.sub(pattern, replace, text, flags=re.IGNORECASE)

    def _clean_chunk(self, match: re.Match[str]) -> str:
        """Clean text between two spaces. The text is first judged whole, since a password may be mostly punctuation."""
        chunk = match[0]
        core = chunk.strip(_PUNCTUATION)
        if self._is_public(core):
            return chunk
        if self._values.has_fragment(core):
            return chunk.replace(core, WITHHELD)
        return _WORD.sub(lambda word: word[0] if self._may_show(word[0]) else WITHHELD, chunk)

    def _may_show(self, word: str) -> bool:
        if self._is_public(word):
            return True
        if not self._complete or self._values.has_fragment(word) or _ENCODED.search(word):
            return False
        if self._is_secret:
            # Whatever is not a plain word could be the Secret's data, in an encoding that is not known here.
            return bool(_PLAIN_WORD.fullmatch(word))
        pieces = re.split(r"[-./@+]", word)
        return not any(self._values.has_fragment(piece) for piece in pieces if not piece.isalpha())

    def _is_public(self, word: str) -> bool:
        """Tell whether the word is common, a name, the object's resource, or a path made of such words."""
        folded = word.casefold()
        is_resource = re.fullmatch(rf"{re.escape(self._kind)}(e?s)?(\.[-a-z0-9.]+)?", folded)
        if is_resource or self._values.is_name(folded):
            return True
        return all(piece in COMMON_WORDS or self._values.is_name(piece) for piece in re.split(r"[./]", folded))


def _without_structures(message: str) -> str:
    """Withhold each structure that is printed as JSON, or as Go or Python would print it."""
    before, cut, after = message.partition(_CUT)
    if not cut:
        return _without_balanced_structures(message).text

    # The cut may have split a value, so the word on each side of the cut goes.
    head = _without_balanced_structures(re.sub(r"\S+$", "", before))

    # The cut may also have taken one end of a structure, so quotes and brackets after the cut cannot be trusted.
    # Everything goes up to the last bracket that could close a structure.
    closers = "}]" if head.ends_inside_a_structure else "}"
    last_closer = max(after.rstrip("]").rfind(closer) for closer in closers)
    if last_closer >= 0:
        return f"{head.text}{WITHHELD}{after[last_closer + 1 :]}"
    if head.ends_inside_a_structure:
        return head.text

    tail = _without_balanced_structures(re.sub(r"^\S+", "", after))
    return f"{head.text}{_CUT}{tail.text}"


class _Cleaned(NamedTuple):
    text: str
    ends_inside_a_structure: bool


def _without_balanced_structures(text: str) -> _Cleaned:
    """Withhold each structure up to its closing bracket, or to the end of the text if the structure is not closed."""
    kept = []
    while start := _STRUCTURE_START.search(text):
        kept += [text[: start.start()], WITHHELD]
        end = _end_of_structure(text, start.end())
        if end is None:
            return _Cleaned("".join(kept), ends_inside_a_structure=True)
        text = text[end:]
    return _Cleaned("".join([*kept, text]), ends_inside_a_structure=False)


def _end_of_structure(text: str, inside: int) -> int | None:
    """Return the position after the bracket that closes the structure which is open at `inside`, if any does."""
    depth = 1
    for token in _STRING_OR_BRACKET.finditer(text, inside):
        if token[0] in ("{", "["):
            depth += 1
        elif token[0] in ("}", "]"):
            depth -= 1
        if depth == 0:
            return token.end()
    return None
