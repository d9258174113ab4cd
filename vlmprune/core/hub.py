"""Downloads from the Hugging Face Hub."""

from pathlib import Path

from vlmprune.core.errors import UserError

POLICY_WEIGHTS = "token_policy.safetensors"
SMALL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", POLICY_WEIGHTS]  # all of a model but its main weights
# The demo and the gate's pins rest on these weights, so they must not move with the repository's main branch.
COMMITS = {"google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"}


def download(repo: str, patterns: list[str], revision: str | None = None, kind: str = "model") -> Path:
    """The local folder that holds the matching files. Its name is the commit."""
    from huggingface_hub import snapshot_download

    revision = revision or COMMITS.get(repo)
    try:
        return Path(snapshot_download(repo, repo_type=kind, revision=revision, allow_patterns=patterns))
    except Exception as error:  # its HTTP client's errors share no base class with its own
        reason = (str(error).strip() or repr(error)).splitlines()[0]
        raise UserError(
            f"Cannot get the {kind} '{repo}' from the Hugging Face Hub: {reason}\n"
            "Check the name and your connection; a gated or private one needs `hf auth login`."
        ) from error
