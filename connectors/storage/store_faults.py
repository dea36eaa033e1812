"""What an object store's error means. Arrow raises OSError for all, and only its words tell them apart."""

import re

_STORES = ("AWS Error", "google::cloud", "HDFS")
# The words before these name the bucket and the key, which may hold anything.
_S3 = re.compile(r"AWS Error (?P<code>[A-Z_]+)(?: \(HTTP status (?P<status>\d+)\))? during \w+ operation: (?P<said>.*)")
_REFUSED = re.compile(r"ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|NO_SUCH_BUCKET|ExpiredToken")
_NOISE = re.compile(r"^curlCode: .*Details: (?=.)|^Unable to parse ExceptionName: | \(Request ID: .*")
_PASSING = ("NETWORK_CONNECTION", "SERVICE_UNAVAILABLE", "INTERNAL_FAILURE", "REQUEST_TIMEOUT", "SLOW_DOWN")
_PASSING_STATUSES = ("408", "429", "500", "502", "503", "504")


def is_store_fault(error: BaseException) -> bool:
    return isinstance(error, OSError) and any(word in str(error) for word in _STORES)


def is_refusal(error: BaseException) -> bool:
    """Trying again would meet the same answer."""
    found = _S3.search(str(error))
    return bool(found and (found["status"] in ("401", "403") or _REFUSED.search(found[0])))


def is_outage(error: BaseException) -> bool:
    found = _S3.search(str(error))
    return bool(found and (found["code"] in _PASSING or found["status"] in _PASSING_STATUSES))


def code_of(error: BaseException) -> str:
    """Such as NO_SUCH_BUCKET."""
    return found["code"] if (found := _S3.search(str(error))) else ""


def answer_in(error: BaseException) -> str:
    """What S3, or the network, has said."""
    said = found["said"] if (found := _S3.search(str(error))) else str(error)
    return _NOISE.sub("", said).rstrip(" .")
