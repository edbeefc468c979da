"""The phrases and words of servers that are known to hold none of an object's values. `redaction` keeps them."""

import re

KNOWN_PHRASE = re.compile(
    r"""(
      Apply\ failed\ with\ \d+\ conflicts?
    | conflicts?\ with\ "[-\w.:/ ]{1,128}"
    | failed\ to\ create\ typed\ patch\ object
    | failed\ to\ convert
    | \.[-\w.]{1,80}:\ field\ not\ declared\ in\ schema
    | illegal\ base64\ data
    | \b(?:spec|status|metadata|data|stringData|binaryData|type|immutable)(?:\.\w+|\[[-\w./]{1,317}\])*
      :\ (?:(?:Invalid|Required|Unsupported|Duplicate)\ value|Forbidden|Not\ found|Too\ long|Too\ many)
    | field\ is\ immutable
    | (?:User\ "[^"\s]{1,253}"\ )?cannot\ \w+\ resource\ "[\w/]{1,63}"(?:\ in\ API\ group\ "[-\w.]{0,253}")?
    | namespaces\ "[-a-z0-9]{1,63}"\ not\ found
    | (?:failed\ calling|admission)\ webhook\ "[-\w.]{1,253}"
    | ValidatingAdmissionPolicy\ '[-\w.]{1,253}'(?:\ with\ binding\ '[-\w.]{1,253}')?
    | does\ not\ support\ dry\ run
    | exceeded\ quota:\ [-a-z0-9.]{1,253}
    | violates?\ PodSecurity\ "\w+:[\w.]+"
    | [-\w./]+\ \w+\ is\ deprecated\ in\ v[\d.]+\+(?:,\ unavailable\ in\ v[\d.]+\+)?(?:;\ use\ [-\w./]+\ \w+)?
    | confirmation\.gardener\.cloud/[-a-z]+
    | another\ subject\ must\ perform\ the\ deletion
    )""",
    re.VERBOSE,
)
"""Matches a phrase that names a cause, a field or who refused. Chains match on some, so each must stay whole."""

_COMMON_WORDS = """
a about access account added admission after again against all allow allowed already also always an and annotation
annotations another any api applied apply approval are as at attempt attempting be because been before being between
binding body both bound busy but by call called calling can cannot certificate change changed changes changing
character characters check cluster condition configmap confirm confirmation confirmed conflict conflicts connect
connection consist constraint contain container containers contains content context could create created creation
current currently deadline declared decode default delete deleted deleting deletion denied deny deprecated dial
different disabled disallowed do does down dry duplicate during either empty enabled end endpoints equal error errors
etcd exceeded exceeds exist existing exists expected expression fail failed failure false field fields finalizer
finalizers first for forbidden format found from fulfilled got grant greater group handle has have held hibernated
hibernation if illegal image immutable in instead integer internal into invalid is it its json key keys kind label
labels later latest leader least length less limit limited limits list locked long longer managed many map mark marked
match maximum may message migration minimum missing modified more most must name names namespace need needed needs
never new no none not now null number object objects occurred of old on once one only operation or other out owner
parse password patch permission permissions permitted please pod pods policy possible precondition project protected
protection quota ready reason recognized referenced refused rejected remove removed replicas request requested requests
require required requires resource resources restore retry rule rules run schema scope secret secrets seed server
service serviceaccount set shoot shoots should size spec specified start state status still storage string such support
supported terminated terminating than that the their there these this time timed timeout to token too true try type
unable unauthorized unavailable unexpected unknown unless unmarshal unsupported until update updated updates use used
user uses using valid validate validation value values version violation volume warning was weak webhook were when
which while will with withheld without would yet you your
"""
COMMON_WORDS = frozenset(_COMMON_WORDS.split())
"""Words that give nothing away, and stay even if the object holds them too.

Without this list, an object that holds ordinary prose would have most words of a message withheld.
"""
