"""Encodes a record for Redis: as JSON, deflated with a dictionary of the words that most records have.

A record is too short to compress well by itself. The dictionary is part of the stored format, so it can change only
with a migration.
"""

import base64
import hashlib
import zlib

import msgspec

from deadhead.ledger.objects.record import ObjectRecord

ID_LENGTH = 11

_DICTIONARY = (
    b'"approval":{"by":"cli:","at":1,"terms":""rejection":{"postponement":{"until":"namespace_due":1,"passive":true,'
    b'"inspect":true,"told":["dry-run "job":"awaiting-approval; waiting for `deadhead approve "question":"held"blocked'
    b'"cause":"remedy":"; to unblock it, "dry_run":true,"dependents":{"Pod":"ReplicaSet":"Service":"Secret":'
    b'"pods.collect","v1","Pod","its status reason is Evicted","rule":"pod.stale","batch/v1","Job",'
    b'"shoot.retire","core.gardener.cloud/v1beta1","Shoot","garden-younger than  until "rule":"shoot.young",'
    b'"v1","Namespace",null,"preview-"v1","PersistentVolumeClaim","freed":{"storageBytes":"apps/v1","Deployment",'
    b'"freed":{"cpuMillicores":,"memoryBytes":,"warning":{"at":1,"announced":1,"given":1,"owner":"","reached":{"'
    b'; warned at 20, and to be deleted at 20"clocks":{"warned":[1,"- 0 1 0"]}"state":"warned",when it was first seen '
    b"unreferencedwhen it was first seen to match, 20: rule  gives it  from its creation, 20"
    b'{"place":["default","object.expire","v1","ConfigMap",""],"look":1,"version":1,"updated":1,"owner":"team-",'
    b'"plan":{"state":"scheduled","reason":"expires at 20Z: janitor/ttl is  from 20Z","rule":"ttl.annotation","due":1'
    b',"policy":""},"since":1'
)
_RAW_2_KIB_WINDOW = -11
"""To zlib, a negative size means no header and no checksum. 2**11 bytes hold the dictionary and a usual record."""
_MEMORY_LEVEL = 4
"""zlib's default would clear 256 KiB of memory for each record."""

_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(ObjectRecord)


def digest(text: str, length: int) -> str:
    """Hash text into `length` characters, each of which is worth six bits."""
    hashed = hashlib.sha256(text.encode(errors="replace")).digest()
    return base64.urlsafe_b64encode(hashed)[:length].decode()


def record_id(uid: str) -> str:
    """Name the record of an object. The index has this name many times, so it is shorter than a UID."""
    return digest(uid, ID_LENGTH)


def encode(record: ObjectRecord) -> bytes:
    deflater = zlib.compressobj(
        zlib.Z_BEST_COMPRESSION, zlib.DEFLATED, _RAW_2_KIB_WINDOW, _MEMORY_LEVEL, zdict=_DICTIONARY
    )
    return deflater.compress(_encoder.encode(record)) + deflater.flush()


def decode(stored: bytes) -> ObjectRecord:
    inflater = zlib.decompressobj(_RAW_2_KIB_WINDOW, _DICTIONARY)
    return _decoder.decode(inflater.decompress(stored))
