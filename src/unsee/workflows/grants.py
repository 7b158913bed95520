"""`grant` and `revoke`: which keys may use which memories on a server.

Grants are no part of the manifest, so they change at once, even while a long `forget` holds the workspace.
"""

import re
import secrets
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta

from unsee.data.names import clean_name, name_key
from unsee.errors import InputError
from unsee.files import digest_bytes
from unsee.results import Grant
from unsee.storage.attribution import Attribution
from unsee.storage.manifest import ConceptRecord, Grants, Manifest, StoredGrant
from unsee.storage.store import Store

Expiry = str | datetime | timedelta | None
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def grant(
    store: Store,
    manifest: Manifest,
    typed: str,
    wanted: Mapping[str, ConceptRecord],
    expires: Expiry,
    cause: Attribution,
) -> Grant:
    # So long a random key cannot be guessed from its digest, and needs no slow hash.
    key, records = f"unsee-{secrets.token_urlsafe(32)}", store.records(manifest)
    cause.check_names_none_of(records.values())
    new = StoredGrant(grantee=clean_name(typed), digest=key_digest(key), concepts=[*wanted], expires=_expiry(expires))
    new.discreet = _is_named(new.grantee, records.values())
    with store.steady(manifest):
        # The ledger comes first, so that no key works unrecorded.
        store.append(manifest, "grant", new.concepts, {}, cause, grantee=public_name(new, records.values()))
        store.put_grants(manifest, Grants(grants=[*store.grants(manifest).grants, new]))
    return described(new, records).model_copy(update={"key": key})


def revoke(store: Store, manifest: Manifest, typed: str, cause: Attribution) -> list[Grant]:
    records = store.records(manifest)
    cause.check_names_none_of(records.values())
    with store.steady(manifest):
        held = store.grants(manifest).grants
        gone = [each for each in held if typed == each.id] or [e for e in held if _is_same(typed, e.grantee)]
        if not gone:
            raise InputError(f"{typed!r} has no key in {store.path}. `unsee status` lists the grants.")
        # The keys go first, so that the ledger never says of a working key that it was revoked.
        store.put_grants(manifest, Grants(grants=[each for each in held if each not in gone]))
        for each in gone:
            store.append(manifest, "revoke", each.concepts, {}, cause, grantee=public_name(each, records.values()))
    return [described(each, records) for each in gone]


def strike_from_grants(store: Store, manifest: Manifest, erased: Mapping[str, ConceptRecord]) -> None:
    """A grantee who is called after an erased concept goes by the key's id from then on."""
    with store.steady(manifest):
        held = store.grants(manifest).grants
        renamed = [
            each.model_copy(update={"grantee": f"key {each.id}"}) if _is_named(each.grantee, erased.values()) else each
            for each in held
        ]
        if renamed != held:
            store.put_grants(manifest, Grants(grants=renamed))


def described(stored: StoredGrant, records: Mapping[str, ConceptRecord]) -> Grant:
    concepts = [records[concept_id].name for concept_id in stored.concepts if concept_id in records]
    return Grant(id=stored.id, grantee=stored.grantee, concepts=concepts, expires=stored.expires)


def public_name(stored: StoredGrant, records: Iterable[ConceptRecord]) -> str:
    """For the open ledger. A rights holder is often called after the concept, and then goes by the key's id."""
    return f"key {stored.id}" if stored.discreet or _is_named(stored.grantee, records) else stored.grantee


def _is_named(grantee: str, records: Iterable[ConceptRecord]) -> bool:
    return any(name_key(spelling) in name_key(grantee) for record in records for spelling in record.spellings)


def key_digest(key: str) -> str:
    return digest_bytes(key.encode())


def _is_same(typed: str, grantee: str) -> bool:
    return clean_name(typed).casefold() == grantee.casefold()


def _expiry(given: Expiry) -> datetime | None:
    if given is None:
        return None
    now, when = datetime.now(UTC), given
    try:
        if isinstance(when, str):
            span = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", when.strip().lower())
            when = timedelta(**{_UNITS[span[2]]: float(span[1])}) if span else datetime.fromisoformat(when.strip())
        when = now + when if isinstance(when, timedelta) else when.replace(tzinfo=when.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"--expires takes a span such as 12h or 30d, or a date such as 2031-01-31: {given!r}."
        ) from None
    if when <= now:
        raise InputError(f"--expires {given} is not in the future.")
    return when
