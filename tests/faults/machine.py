"""The state machine: Hypothesis chooses the steps, and a `History` lives through them."""

import sys
from collections import Counter
from unittest import mock

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis import strategies as st
from hypothesis.internal.conjecture.engine import ConjectureRunner
from hypothesis.internal.conjecture.providers import HypothesisProvider
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.faults import router
from tests.faults.history import History
from tests.faults.manifests import (
    ALLOW_LIST,
    ARMOR,
    BACKEND_CONFIGS,
    DENYING,
    EXPIRED,
    FRONTEND_CONFIG,
    GKE_GATE,
    GLOBAL,
    HEALTHY,
    INGRESSES,
    INTERNAL,
    LOGIN,
    MISMATCHED,
    MISSPELT,
    NODE_PORTS,
    OAUTH_SECRET,
    OWN_CLASSES,
    OWN_GATE,
    OWN_GLOBAL,
    PRE_SHARED,
    REGIONAL,
    SECRETS,
    SERVICES,
    SICK,
    UNREADY,
    WRONG_HOST,
    BackendConfig,
    Deployment,
    FrontendConfig,
    Ingress,
    Route,
    Secret,
    Service,
)
from tests.faults.mishaps import HAND_EDITS
from tests.faults.neighbours import MISCHIEF
from tests.faults.stage import CLOUD_FAULTS, KUBE_FAULTS, LATENCIES
from tests.virtual import virtual_runner

STEPS = 18
KINDS = (
    "backendServices",
    "urlMaps",
    "forwardingRules",
    "addresses",
    "healthChecks",
    "networkEndpointGroups",
    "instanceGroups",
    "targetHttpProxies",
    "targetHttpsProxies",
    "sslCertificates",
    "firewalls",
)


def one(*choices):
    return st.sampled_from(choices)


def _step(name, *arguments):
    return st.tuples(st.just(name), *arguments)


routes = st.dictionaries(
    st.tuples(one(*router.HOSTS), one(*router.PATHS)), one(*SERVICES), max_size=4
).map(lambda found: tuple(Route(host, *path, to) for (host, path), to in found.items()))
INGRESS_FIELDS = {
    "cls": one(GLOBAL, OWN_GLOBAL, *[GLOBAL, INTERNAL, REGIONAL] * 2, *OWN_CLASSES, "nginx"),
    "routes": routes,
    "default": one(*SERVICES, None),
    "tls": st.lists(one(*SECRETS, PRE_SHARED), unique=True, max_size=2).map(tuple),
    "http": one(True, True, True, False),
    "address": one(None, None, None, "first", "second", "late"),
    "configured": st.booleans(),
    "by_class_name": one(False, False, True),
    "access_rule": one(*[None] * 8, LOGIN, ALLOW_LIST),
}
ingresses = st.builds(Ingress, **INGRESS_FIELDS)
services = st.builds(
    Service,
    one(None, *NODE_PORTS),
    one(False, False, True),
    one(8080, 9090, "http"),
    one(None, *BACKEND_CONFIGS),
    st.booleans(),
)
backend_configs = st.builds(
    BackendConfig,
    st.booleans(),
    one(None, None, None, ARMOR, DENYING, MISSPELT),
    one(None, None, 45, 90, 0),
    one(False, False, True),
)
healths = one(HEALTHY, HEALTHY, SICK, SICK, UNREADY)
gates = one(GKE_GATE, OWN_GATE)
deployments = st.builds(Deployment, one(1, 1, 2, 0), health=healths, gate=st.none() | gates)
pauses = one(0, 0.1, 0.5, 2, 8, 40, 100, 200)
# A fault meets more calls when an edit comes with it, so any edit may bring one.
faults = st.one_of(
    st.none(),
    _step("crash", st.integers(0, 12), st.booleans(), one(1, 30)),
    _step("crash", st.integers(0, 3), st.just(True), one(1, 30)),
    *(
        _step("cloud_fault", one(*CLOUD_FAULTS), kinds, one(None, 1, 4), one(5, 60, 700))
        for kinds in (st.just("*"), one(*KINDS[:6]), one(*KINDS))
    ),
    _step(
        "kube_fault",
        one(*KUBE_FAULTS),
        one("", "ingresses", "services", "endpointslices", "secrets", "configs", "nodes"),
        one(5, 20, 90),
    ),
)


def edit(**arguments):
    return rule(fault=faults, pause=pauses, **arguments)


class Machine(RuleBasedStateMachine):
    def __init__(self, reached):
        super().__init__()
        self._reached = reached
        self._runner = virtual_runner()
        self._history = History()
        self._begun = self._stormy = False

    def do(self, step, *arguments, **fields):
        self._runner.run(getattr(self._history, step)(*arguments, **fields))

    def act(self, fault, pause, *step, **fields):
        if fault and self._stormy:
            self.do(*fault)
        self.do(*step, **fields)
        self.do("wait", pause)

    @initialize(
        seed=st.integers(0, 2**16),
        flipped=st.booleans(),
        latency=one(*LATENCIES),
        sync_period=one(1800, 1800, 400),
        squatter=st.none() | st.tuples(one("healthChecks", "backendServices"), one(0, 1, 2)),
        configs=st.tuples(backend_configs, backend_configs),
        backends=st.tuples(services, services),
        last_pods=st.just(Deployment()) | deployments,
        first=st.lists(ingresses, min_size=1, max_size=2),
        bystander=one(False, False, False, True),
        # Trouble suspends the bounds on time, so some histories have only their users' mistakes.
        stormy=one(True, True, False),
        # A Warning about a missing object would hide the lack of any other.
        complete=one(True, True, False),
        pause=pauses | st.just(100),
        # A NEG controller that is there before the Ingresses, or that comes once they are built.
        gke=st.none() | st.tuples(st.booleans(), one("before", "after", "after")),
    )
    def begin(self, squatter, configs, backends, last_pods, first, bystander, pause, **options):
        self._stormy, complete = options.pop("stormy"), options.pop("complete")
        for_ingress, arrival = options.pop("gke") or (False, None)
        self.do("begin", **options)
        self._begun = True
        if complete:
            self.do("put_secret", SECRETS[1], 1)
            self.do("put", FRONTEND_CONFIG, FrontendConfig())
        if squatter and self._stormy:
            self.do("squat", *squatter)
        self.do("put_secret", SECRETS[0], 1)
        self.do("deploy", SERVICES[-1], last_pods)
        for name, version in zip(BACKEND_CONFIGS + SERVICES[1:], configs + backends, strict=True):
            self.do("put", name, version)
        # From here on these are no news, and the controller has no excuse not to know them.
        self.do("wait", 5)
        if arrival == "before":
            self.do("start_neg_controller", for_ingress)
        if bystander:
            self.do("bystander_arrives")
        for name, version in zip(INGRESSES, first, strict=False):
            self.do("put", name, version)
        self.do("wait", pause)
        if arrival == "after":
            self.do("start_neg_controller", for_ingress)

    @edit(name=one(*INGRESSES), version=ingresses, anew=st.booleans())
    def apply_ingress(self, fault, pause, name, version, anew):
        self.act(fault, pause, "recreate" if anew else "put", name, version)

    @edit(name=one(*INGRESSES[:2]), routes=routes, default=INGRESS_FIELDS["default"])
    def edit_routes(self, fault, pause, name, routes, default):
        self.act(fault, pause, "edit", name, routes=routes, default=default)

    @edit(
        name=one(*INGRESSES[:2]),
        change=st.one_of(
            st.fixed_dictionaries({field: values})
            for field, values in INGRESS_FIELDS.items()
            if field not in ("routes", "default")
        ),
    )
    def edit_frontend(self, fault, pause, name, change):
        self.act(fault, pause, "edit", name, **change)

    @edit(name=one(*INGRESSES[:2]))
    def change_set(self, fault, pause, name):
        self.act(fault, pause, "change_set", name)

    @edit(for_ingress=st.booleans(), kill=st.booleans(), restart=one(False, False, True))
    def toggle_neg_controller(self, fault, pause, for_ingress, kill, restart):
        self.act(fault, pause, "toggle_neg_controller", for_ingress, kill, restart)

    @edit(name=one(*INGRESSES), force=st.booleans())
    def delete_ingress(self, fault, pause, name, force):
        self.act(fault, pause, "remove", name, force)

    @edit(name=one(*SERVICES), version=services, anew=st.booleans())
    def apply_service(self, fault, pause, name, version, anew):
        self.act(fault, pause, "recreate" if anew else "put", name, version)

    @edit(
        step=st.one_of(
            _step("put", one(*BACKEND_CONFIGS), backend_configs),
            _step("put", st.just(FRONTEND_CONFIG), st.builds(FrontendConfig, st.booleans())),
            _step("put", st.just(OAUTH_SECRET), st.just(Secret())),
            _step("put_secret", one(*SECRETS), one(1, 2)),
        )
    )
    def apply_config_or_secret(self, fault, pause, step):
        self.act(fault, pause, *step)

    @edit(name=one(*SERVICES, *SECRETS, *BACKEND_CONFIGS, FRONTEND_CONFIG, OAUTH_SECRET))
    def delete_dependency(self, fault, pause, name):
        self.act(fault, pause, "remove", name)

    @edit(
        step=st.one_of(
            _step("rename_port", one(*SERVICES)),
            _step("deploy", one(*SERVICES), st.builds(Deployment, health=one(SICK), gate=gates)),
            _step("switch_selector", one(*SERVICES), st.just(Deployment(health=SICK))),
            _step("protect", one(*SERVICES), one(*BACKEND_CONFIGS), backend_configs),
            _step("put_secret", one(*SECRETS), st.just(1), one(MISMATCHED, EXPIRED, WRONG_HOST)),
        )
    )
    def risk_a_mistake(self, fault, pause, step):
        self.act(fault, pause, *step)

    @edit(
        name=one(*SERVICES),
        change=st.one_of(
            st.fixed_dictionaries({"replicas": one(0, 1, 2, 3), "image": one("app:1", "app:2")}),
            st.fixed_dictionaries({"health": healths, "gate": one(GKE_GATE, OWN_GATE, None)}),
        ),
    )
    def roll_out(self, fault, pause, name, change):
        self.act(fault, pause, "roll", name, **change)

    @edit(mischief=one(*MISCHIEF), heir=one(None, *SERVICES[:2]))
    def misbehave(self, fault, pause, mischief, heir):
        self.act(fault, pause, "misbehave", mischief, heir)

    @edit(
        step=st.one_of(
            _step("switch_selector", one(*SERVICES), deployments),
            _step("roll_into_new_zone", one(*SERVICES), gates),
            _step("add_node"),
            _step("remove_node", one(0, 1, 2)),
        )
    )
    def change_pods_or_nodes(self, fault, pause, step):
        self.act(fault, pause, *step)

    @edit(
        step=st.one_of(
            _step("edit_by_hand", one(*HAND_EDITS, *KINDS[5:7]), one(0, 1, 2, 3)),
            _step("delete_by_hand", one(*KINDS), one(0, 1, 2, 3)),
            _step("squat", one("addresses", "healthChecks", "backendServices"), one(0, 1, 2)),
        )
    )
    def meddle(self, fault, pause, step):
        if self._stormy:
            self.act(fault, pause, *step)

    def teardown(self):
        try:
            # A history that has failed, or that Hypothesis has cut short, is not judged.
            if self._begun and sys.exception() is None:
                self.do("end")
                self._reached.update(["histories", *+self._history.reached])
        finally:
            self.do("close")
            self._runner.close()


def explore(histories, seed=0, shrink=True):
    """Run histories, and return how many of them reached each state."""
    reached = Counter()
    settings = hypothesis.settings(
        max_examples=histories,
        stateful_step_count=STEPS,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=(Phase.generate, Phase.shrink) if shrink else (Phase.generate,),
        report_multiple_bugs=False,
    )

    with (
        # Hypothesis follows each example with five near copies, and a history is too dear for that.
        mock.patch.object(ConjectureRunner, "generate_mutations_from"),
        # It also draws constants from whatever code is loaded, which would change a seed's meaning.
        mock.patch.object(HypothesisProvider, "_maybe_draw_constant", lambda *_, **__: None),
    ):
        machine = hypothesis.seed(seed)(lambda: Machine(reached))
        run_state_machine_as_test(machine, settings=settings)
    return reached
