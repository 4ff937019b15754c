"""Authenticates API keys and authorizes scopes from memory, so that known keys survive a database outage."""

from kibitz.errors import ForbiddenError, KibitzError, UnauthenticatedError
from kibitz.records.messages import DEFAULT_TENANT, Scope, Tenant
from kibitz.storage.database import Database
from kibitz.storage.keys import ApiKey, KeyStore, hash_key
from kibitz.storage.tenants import TenantStore
from kibitz_services.runtime.settings import Settings

_UNRESTRICTED_KEY = ApiKey("", "", DEFAULT_TENANT, frozenset[str](Scope))


class Authenticator:
    """A cache of the keys and tenant settings. The event loop reads it, and one other thread refreshes it."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._key_store, self._tenant_store, self._settings = (
            KeyStore(database),
            TenantStore(database),
            settings,
        )
        admin_key = settings.admin_key
        self._admin_keys = {hash_key(admin_key.get_secret_value()): _UNRESTRICTED_KEY} if admin_key else {}
        self._keys_by_hash = self._admin_keys
        self._tenant_configs: dict[str, Tenant] = {}
        self.is_key_required, self.is_loaded = True, False

    def check_bind_address(self) -> None:
        """Raise KibitzError for a non-loopback host with no valid key. Call it before opening any port."""
        if self._settings.is_loopback_host or self._admin_keys:
            return
        if all(key.revoked_at for key in self._key_store.list_keys()):
            raise KibitzError(
                f"listening on {self._settings.host} requires an API key, or any client could read games and"
                " switch models; create one with `kibitz keys create`, or set KIBITZ_ADMIN_KEY"
            )

    def refresh(self) -> None:
        """Reload the keys and the tenant settings from the database."""
        keys, self._tenant_configs = self._key_store.list_keys(), self._tenant_store.list_tenants()
        self._keys_by_hash = {key.sha256: key for key in keys if not key.revoked_at} | self._admin_keys
        # Revoked keys count, or revoking the last key would disable authentication.
        self.is_key_required = bool(keys or self._admin_keys) or not self._settings.is_loopback_host
        self.is_loaded = True

    def get_tenant_config(self, tenant: str) -> Tenant | None:
        return self._tenant_configs.get(tenant)

    def authenticate_key(self, token: str) -> ApiKey:
        """Return the key of a bearer `token`, or raise UnauthenticatedError. `token` may be empty."""
        if not token and self.is_key_required:
            raise UnauthenticatedError("this server needs a key, in the header 'Authorization: Bearer KEY'")
        # A token is checked even if none is required, or its games would be stored under the wrong tenant.
        key = self._keys_by_hash.get(hash_key(token)) if token else _UNRESTRICTED_KEY
        if key is None:
            raise UnauthenticatedError("the key is unknown, or has been revoked")
        return key

    def authorize_scope(self, token: str, scope: Scope) -> str:
        """Authenticate `token` and return its tenant, or raise ForbiddenError if its key lacks `scope`."""
        key = self.authenticate_key(token)
        if scope not in key.scopes:
            raise ForbiddenError(f"the key lacks the scope '{scope}'")
        return key.tenant
