"""Gated files on Hugging Face. They stay in its library's cache, and come with the user's own token."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from freshet.models.named_models.errors import DownloadError


@dataclass(frozen=True)
class HubFile:
    repository: str
    path: str

    @property
    def file_name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def origin(self) -> str:
        return f"https://huggingface.co/{self.repository}"

    @property
    def manual_steps(self) -> str:
        return f"download {self.path} from {self.origin} on a machine with access, and pass its path as the model"

    def upstream_copies(self) -> Iterator[Path]:
        """In fairchem's cache, and then in Hugging Face's usual one. These exist."""
        from huggingface_hub import try_to_load_from_cache  # slow to import

        for folder in (os.environ.get("FAIRCHEM_CACHE_DIR") or os.path.expanduser("~/.cache/fairchem"), None):
            if isinstance(found := try_to_load_from_cache(self.repository, self.path, folder), str):
                yield Path(found)

    def download(self) -> Path:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import RepositoryNotFoundError

        try:
            return Path(hf_hub_download(self.repository, self.path))
        except RepositoryNotFoundError as error:  # of which a gated repository's refusal is one kind
            raise DownloadError(
                f"its weights are gated, and Hugging Face gave no access. Ask for it at {self.origin}. Then run "
                "`hf auth login`, or set HF_TOKEN, with a token of that account that may read gated repositories."
            ) from error
        except Exception as error:  # the library lets those of its HTTP client through, which changes between releases
            raise DownloadError(f"{type(error).__name__}: {error}") from error
