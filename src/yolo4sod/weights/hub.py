"""Weights on the Hugging Face Hub. Only safetensors files are read, and nothing is ever run."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

from yolo4sod.errors import InputError

HUB_PREFIX = "hf://"
DEFAULT_FILE = "model.safetensors"
CARD_FILE = "README.md"
CARD_MARK = (
    "<!-- yolo4sod rewrites this card at each push. Delete this line to keep your edits. -->"
)
ADDRESS = re.compile(
    r"hf://(?P<repo>[^/@]+/[^/@]+)(@(?P<revision>refs/pr/\d+|[^/]+))?(/(?P<file>[^@]+)?)?"
)
# The client's own would also report which packages and tools are installed.
HEADERS = {"user-agent": "yolo4sod"}


def download_weights(address: str) -> Path:
    """The cached file for `hf://owner/repo[@revision][/file]`."""
    from huggingface_hub import hf_hub_download

    parts = ADDRESS.fullmatch(address)
    if not parts:
        raise InputError(f"{address} is not of the form hf://owner/repo[@revision][/file]")
    file, revision = parts["file"] or DEFAULT_FILE, unquote(parts["revision"] or "main")
    if not file.endswith(".safetensors"):
        raise InputError(f"{address} is not a .safetensors file; no other kind is downloaded")
    with _explained(parts["repo"], revision, file):
        return Path(hf_hub_download(parts["repo"], file, revision=revision, headers=HEADERS))


def upload_weights(file: Path, card: str, repo: str, *, private: bool, token: str | None) -> str:
    """Commits the file and its card together, and returns their `hf://` address."""
    from huggingface_hub import CommitOperationAdd, HfApi, errors

    api = HfApi(token=token, headers=HEADERS)
    with _explained(repo, "main", DEFAULT_FILE):
        repo = api.create_repo(repo, private=private, exist_ok=True).repo_id
        if private and not api.model_info(repo).private:  # create_repo keeps the visibility
            raise InputError(
                f"{HUB_PREFIX}{repo} is public, so nothing was uploaded; pass --public "
                "(private=False in Python) to publish the weights, or name a private repository"
            )
        try:
            card_is_ours = (
                CARD_MARK.encode() in Path(api.hf_hub_download(repo, CARD_FILE)).read_bytes()
            )
        except errors.RemoteEntryNotFoundError:
            card_is_ours = True
        additions = [CommitOperationAdd(DEFAULT_FILE, file)]
        if card_is_ours:
            additions.append(CommitOperationAdd(CARD_FILE, f"{card}\n{CARD_MARK}\n".encode()))
        api.create_commit(repo, additions, commit_message="Upload a yolo4sod detector")
    return HUB_PREFIX + repo


@contextmanager
def _explained(repo: str, revision: str, file: str) -> Iterator[None]:
    """Turns the client's pages of text into one line that says what to do."""
    from huggingface_hub import constants, errors

    log_in = "log in with `hf auth login` or set HF_TOKEN"
    unreachable = "offline mode is on" if constants.HF_HUB_OFFLINE else "the Hub cannot be reached"
    causes: dict[type[Exception], str] = {  # subclasses come before their bases
        errors.GatedRepoError: f"the repository is gated; ask for access on its page, and {log_in}",
        errors.RepositoryNotFoundError: f"there is no such repository; if it is private, {log_in}",
        errors.RevisionNotFoundError: f"the repository has no revision {revision!r}",
        errors.LocalEntryNotFoundError: f"{unreachable}, and {file} is not in the cache",
        errors.EntryNotFoundError: f"the repository has no file {file} at {revision!r}",
        errors.OfflineModeIsEnabled: unreachable,
    }
    try:
        yield
    except tuple(causes) as error:
        cause = next(text for kind, text in causes.items() if isinstance(error, kind))
        raise InputError(f"{HUB_PREFIX}{repo}: {cause}") from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        advice = f"{log_in}, with the right to do this" if status in (401, 403) else "try again"
        raise InputError(f"{HUB_PREFIX}{repo}: the Hub answered {status}; {advice}") from error
    except errors.HTTPError as error:
        raise InputError(f"{HUB_PREFIX}{repo}: {unreachable}: {error}") from error
    except errors.HFValidationError as error:
        raise InputError(f"{HUB_PREFIX}{repo}: {error}") from error
