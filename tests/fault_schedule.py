"""A few faults, each of which strikes at a step of one job's run."""

from collections import Counter

from simulated_cluster import SimulatedCluster, pause_if_zombie
from simulation import PowerCut
from volatile_disk import VolatileDisk

from shardjoin.cluster.snapshots.state_folder import StateFolder
from shardjoin.cluster.supervisor.supervisor import LostError
from shardjoin.connectors.storage.folder import Folder

CAUSE = "a simulated fault"
EFFECTS = ("lost worker", "crash", "power cut", "zombie")

_WHEN = ("issue", "before", "after")
_AT_A_FILE = ("during write", "before move", "after move")

# The steps that come often, each with how many times a fault that waits for it may let it pass.
_COMMON_STEPS = {
    **{f"{when} {method}": 24 for when in _WHEN for method in ("read", "process")},
    **{f"{when} snapshot": 12 for when in _WHEN},
    **{f"{when} publish": 5 for when in _WHEN},
    **{f"{at} {kind}": 5 for at in _AT_A_FILE for kind in ("manifest", "marker")},
    **{f"{at} {kind}": 1 for at in _AT_A_FILE for kind in ("output", "receipt")},
    **{f"{at} chunk": 12 for at in _AT_A_FILE},
    **{f"after {step}": 2 for step in ("survey", "restore", "move claim", "delete chunk")},
    "after delete manifest": 8,
    "post parcel": 60,
}
_HOT_KEY_STEPS = ("post heated", "post expired")
# Only some kinds of job have these.
LATE_STEPS = (*(f"{at} late" for at in _AT_A_FILE), "post traces", "after settle")
STAGING_STEPS = (*(f"{at} staged" for at in _AT_A_FILE), "before send", "after send", "after delete staged")
STEPS = (*_COMMON_STEPS, *_HOT_KEY_STEPS, *LATE_STEPS, *STAGING_STEPS)
# A zombie is left where a call is about to begin, so that it has one to run.
_ZOMBIE_STEPS = ("before read", "before process", "before snapshot", "before publish")
# Every run comes to these as it publishes its last snapshot, and is not yet complete.
_LAST_STEPS = ("before publish", "after publish", "during write marker", "before move marker")


def newest_manifest():
    return StateFolder(Folder.at(".shardjoin/job")).newest()


class FaultSchedule:
    """A fault waits for several steps, and strikes at the first that comes. If none has come when the last snapshot
    is published, it waits for one of the steps that must follow. So no run can end with a fault still `planned`.

    `own_steps` are those that this kind of job has and others lack.
    `seen` counts the effects, the steps that were struck, and what came of them. `watch` is told of every step.
    """

    def __init__(self, random, count, own_steps=()):
        self._random, self._own_steps = random, own_steps
        self.planned = random.choices(EFFECTS, k=count)
        self.cluster, self.disk = SimulatedCluster(random, self.step), VolatileDisk(self.step)
        self.seen = Counter()
        self.watch = lambda step: None
        self._fatal = None  # the effect that has killed the command
        self._aim()

    def step(self, step):
        if pause_if_zombie():
            return
        if self._fatal:  # the dead do no cleaning up
            raise PowerCut
        self.cluster.wake_zombies(step)
        self.watch(step)
        if step == "issue publish" and self.planned and newest_manifest().finished:
            self._aim_at_the_end()
        if step in self._passes:
            self._passes[step] -= 1
            if self._passes[step] < 0:
                self._strike(step)

    def restart(self):
        """Call after the command has died."""
        if self._fatal == "power cut":
            self.cluster.end_zombies(kill=True)
            self.seen.update(self.disk.cut_power(self._random))
        self._fatal = None

    def _aim(self):
        random, steps = self._random, []
        if self.planned[:1] == ["zombie"]:
            steps = random.sample(_ZOMBIE_STEPS, 2)
        elif self.planned and self._own_steps and random.random() < 0.55:
            steps = [random.choice(self._own_steps)]
        elif self.planned:
            steps = [*random.sample(list(_COMMON_STEPS), 4), random.choice(_HOT_KEY_STEPS)]
        self._passes = {step: random.randint(0, _COMMON_STEPS.get(step, 0)) for step in steps}

    def _aim_at_the_end(self):
        self.seen["aimed at the end"] += 1
        if self.planned[0] == "zombie":
            self._passes = {"before publish": 0}
            return
        # Once the last marker stands the run is complete, so only the last fault may wait that long.
        certain = _LAST_STEPS + ("after move marker",) * (len(self.planned) == 1)
        possible = ("before move output", "after move output", "after move receipt", "after send")
        self._passes = {self._random.choice(possible): self._random.randrange(3), self._random.choice(certain): 0}

    def _strike(self, step):
        effect = self.planned.pop(0)
        self.seen.update((effect, step, "faults"))
        self._aim()
        if effect == "zombie":
            self.cluster.leave_zombie()
            effect = self._random.choice(("lost worker", "crash"))
        if effect == "lost worker":
            raise LostError(CAUSE)
        self._fatal = effect
        raise PowerCut
