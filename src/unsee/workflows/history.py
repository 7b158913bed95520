"""`log`: read the ledger, and check it and the release with a public key alone."""

from pathlib import Path

from unsee.errors import InputError
from unsee.files import digest_files
from unsee.results import Log, Verification
from unsee.storage import layout
from unsee.storage.ledger import public_pem, read_public_key
from unsee.storage.manifest import Manifest, Reason
from unsee.storage.release_folder import other_files_digest
from unsee.storage.store import Store


def read_log(store: Store, reasons: bool) -> Log:
    manifest, texts = store.opened(), {}
    if reasons:
        vault = store.vault(manifest)
        texts = {name: Reason.from_bytes(vault.get(layout.reason_entry(name)), name).text for name in manifest.reasons}
    return Log(entries=[entry for entry, _ in store.ledger.entries()], reasons=texts)


def verify(store: Store, public_key: Path | None, holding: str | None) -> Verification:
    """`holding` is the digest of an entry that was noted elsewhere, and must still be there."""
    if not store.ledger.path.exists() and not store.release.exists():
        store.opened()
    key = read_public_key(public_key) if public_key else None
    try:
        manifest = store.opened()
        chain = store.ledger.verified(key or read_public_key(store.ledger.public_key))
    except InputError as error:
        return Verification(problems=[str(error)])
    last = chain[-1][0]
    change = next(entry for entry, _ in reversed(chain) if entry.workspace)
    weights, files = digest_files(store.release.glob("*.safetensors")), other_files_digest(store.release)
    is_ours = None if key else _is_signed_by_the_vault(store, manifest)
    checks = {
        "The release was swapped: the weights in model/ are not those that the ledger records.": weights
        == last.release,
        "A file in model/ was changed, added or removed.": files == last.files,
        "workspace.json is not the one that the ledger records.": manifest.digest() == change.workspace,
        "The ledger was signed with another key than this workspace's own.": is_ours is not False,
        f"The ledger has no entry {holding}.": not holding or any(digest == holding for _, digest in chain),
    }
    return Verification(
        problems=[problem for problem, passed in checks.items() if not passed],
        entries=len(chain),
        last=chain[-1][1],
        key_from="--public-key" if key else "the vault" if is_ours else "ledger.pub",
    )


def _is_signed_by_the_vault(store: Store, manifest: Manifest) -> bool | None:
    """None for an auditor, who has no master key."""
    try:
        secret = store.vault(manifest).get(layout.SIGNING_KEY)
    except InputError:
        return None
    return public_pem(secret).split() == store.ledger.public_key.read_text("utf-8-sig").split()
