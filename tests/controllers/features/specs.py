"""Config specs, good and bad. The controller's checks and the CRD schemas must agree on each."""

SIGNING_KEY = "c2lnbmluZy1rZXktMTZieQ=="
CACHED = {
    "timeoutSec": 90,
    "connectionDraining": {"drainingTimeoutSec": 45},
    "sessionAffinity": {"affinityType": "GENERATED_COOKIE", "affinityCookieTtlSec": 50},
    "customRequestHeaders": {"headers": ["X-City:{client_city}"]},
    "customResponseHeaders": {"headers": ["X-Frame-Options: DENY"]},
    "logging": {"enable": True, "sampleRate": 0.3},
    "cdn": {
        "enabled": True,
        "cacheMode": "CACHE_ALL_STATIC",
        "cachePolicy": {
            "includeHost": True,
            "includeProtocol": False,
            "includeQueryString": True,
            "queryStringWhitelist": ["q"],
            "queryStringBlacklist": [],
        },
        "clientTtl": 0,
        "defaultTtl": 20,
        "maxTtl": 30,
        "negativeCaching": True,
        "negativeCachingPolicy": [{"code": 404, "ttl": 5}, {"code": 410, "ttl": 0}],
        "requestCoalescing": False,
        "serveWhileStale": 0,
        "signedUrlCacheMaxAgeSec": 40,
        "bypassCacheOnRequestHeaders": [{"headerName": "X-Fresh"}],
        "signedUrlKeys": [{"keyName": "first", "keyValue": SIGNING_KEY}],
    },
    "healthCheck": {
        "type": "HTTP",
        "port": 8080,
        "requestPath": "/live",
        "checkIntervalSec": 7,
        "timeoutSec": 3,
        "healthyThreshold": 4,
        "unhealthyThreshold": 5,
    },
}
GUARDED = {
    "iap": {"enabled": True, "oauthclientCredentials": {"secretName": "oauth"}},
    "securityPolicy": {"name": "armor"},
    "connectionDraining": {},
    "customRequestHeaders": {"headers": []},
    "logging": {"enable": True, "sampleRate": 0},
}


def cdn(**members):
    return {"cdn": {"enabled": True} | members}


def oauth(**members):
    return {"iap": {"enabled": True, "oauthclientCredentials": members}}


GOOD_BACKENDS = [
    {},
    CACHED,
    GUARDED,
    {"securityPolicy": {"name": ""}, "sessionAffinity": {"affinityType": ""}},
    {"iap": {"enabled": False}} | cdn(signedUrlKeys=[{"keyName": "k", "secretName": "oauth"}]),
    {"timeoutSec": 2**31 - 1, "healthCheck": {"timeoutSec": 300, "port": 65535}},
    oauth(clientID="client", clientSecret="password"),
]
# The field that is at fault, and the spec.
BAD_BACKENDS = [
    ("timeoutSec", {"timeoutSec": 0}),
    ("timeoutSec", {"timeoutSec": "30s"}),
    ("timeoutSec", {"timeoutSec": True}),
    ("timeoutSec", {"timeoutSec": 2**31}),
    ("connectionDraining", {"connectionDraining": 30}),
    ("connectionDraining.drainingTimeoutSec", {"connectionDraining": {"drainingTimeoutSec": 3601}}),
    ("sessionAffinity.affinityType", {"sessionAffinity": {"affinityType": "STICKY"}}),
    ("sessionAffinity.affinityCookieTtlSec", {"sessionAffinity": {"affinityCookieTtlSec": 86401}}),
    ("customRequestHeaders.headers", {"customRequestHeaders": {"headers": ["no colon"]}}),
    ("customResponseHeaders.headers", {"customResponseHeaders": {"headers": ["A:b"] * 17}}),
    ("logging.sampleRate", {"logging": {"sampleRate": 1.5}}),
    ("securityPolicy.name", {"securityPolicy": {"name": "Not/A/Name"}}),
    ("securityPolicy.name", {"securityPolicy": {}}),
    ("iap.enabled", {"iap": {}}),
    ("iap.enabled", {"iap": {"enabled": "true"}}),
    ("iap.oauthclientCredentials", oauth(clientID="client")),
    ("iap", {"iap": {"enabled": True}} | cdn()),
    ("cdn.enabled", {"cdn": {}}),
    ("cdn.cacheMode", cdn(cacheMode="ALWAYS")),
    ("cdn.maxTtl", cdn(maxTtl=31_622_401)),
    ("cdn.serveWhileStale", cdn(serveWhileStale=-1)),
    ("cdn.negativeCachingPolicy[0].ttl", cdn(negativeCachingPolicy=[{"code": 404, "ttl": 1801}])),
    (
        "cdn.cachePolicy",
        cdn(cachePolicy=CACHED["cdn"]["cachePolicy"] | {"queryStringBlacklist": ["b"]}),
    ),
    ("cdn.signedUrlKeys[0]", cdn(signedUrlKeys=[{"keyName": "k"}])),
    ("cdn.signedUrlKeys[0].keyName", cdn(signedUrlKeys=[{"keyValue": SIGNING_KEY}])),
    ("cdn.signedUrlKeys", cdn(signedUrlKeys=[{"keyName": n, "keyValue": "v"} for n in "abcd"])),
    ("healthCheck.type", {"healthCheck": {"type": "TCP"}}),
    ("healthCheck.port", {"healthCheck": {"port": 65536}}),
    ("healthCheck.requestPath", {"healthCheck": {"requestPath": "live"}}),
    ("healthCheck.healthyThreshold", {"healthCheck": {"healthyThreshold": 11}}),
    ("healthCheck.timeoutSec", {"healthCheck": {"timeoutSec": 6, "checkIntervalSec": 5}}),
]
GOOD_FRONTENDS = [
    {},
    {"sslPolicy": "", "redirectToHttps": {"enabled": False, "responseCodeName": ""}},
    {"sslPolicy": "strict", "redirectToHttps": {"enabled": True, "responseCodeName": "FOUND"}},
]
BAD_FRONTENDS = [
    ("sslPolicy", {"sslPolicy": "global/sslPolicies/strict"}),
    ("redirectToHttps", {"redirectToHttps": True}),
    ("redirectToHttps.enabled", {"redirectToHttps": {"responseCodeName": "FOUND"}}),
    (
        "redirectToHttps.responseCodeName",
        {"redirectToHttps": {"enabled": True, "responseCodeName": "301"}},
    ),
]
