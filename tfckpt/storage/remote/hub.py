"""The Hugging Face Hub, through huggingface_hub's file system."""

from typing import Any

from tfckpt.storage.remote.client import PATIENCE, Client, Version


class HubClient(Client):
    connect_action = "open this repository and revision"

    def _connect(self, **options: Any) -> Any:
        system = super()._connect(**options)
        system.resolve_path(self._root.host)  # later, an absent repository would look empty
        return system

    def _forget_listings(self, system: Any, path: str) -> None:
        system.invalidate_cache(path)  # which covers the parents

    def _read(
        self, system: Any, path: str, start: int, stop: int
    ) -> tuple[bytes | None, Version | None]:
        """Make the request ourselves, to get the ETag of the answer.

        Without the ETag, each read would need a listing to check the version, and the Hub allows
        far fewer of those than downloads.
        """
        from huggingface_hub import utils  # type: ignore[import-not-found, unused-ignore]

        url = system.url(path)
        headers = utils.build_hf_headers(token=system.token)
        headers |= {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        response = utils.get_session().get(url, headers=headers, timeout=PATIENCE)
        utils.hf_raise_for_status(response)
        if response.status_code != 206 and start:
            return None, None
        return response.content, Version(None, response.headers.get("ETag", ""))
