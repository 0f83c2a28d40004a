"""The `fivetran_connector_sdk` API as a source. The module of that name exists only inside a running process."""
