"""The Certificate Manager API: certificates, certificate maps and their entries.

Its resources share the store with Compute's, so proxies pin them and the data plane serves them.
An entry's name there is `MAP/ENTRY`.
"""
