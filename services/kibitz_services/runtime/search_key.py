"""The key that authenticates the gateway to search. Both read it from the database, so it needs no setup."""

from kibitz.storage.database import Database
from kibitz.storage.keys import KeyStore


class SearchKey:
    def __init__(self, database: Database) -> None:
        self._key_store, self.value = KeyStore(database), ""

    def refresh(self) -> None:
        self.value = self._key_store.get_shared_secret("search")
