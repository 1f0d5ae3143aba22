"""Limits on the size and duration of a request, and on the lengths of lists in a reply."""

MAX_BODY_BYTES = 2 << 20
MAX_BATCH_BYTES = 16 << 20
MAX_BODY_ELEMENTS = 500_000  # lists, objects, fields and numbers
MAX_OBJECT_FIELDS = 100
MAX_BATCH_REPLY_BYTES = 128 << 20
TIME_LIMIT_SECONDS = 30  # the server's default
BATCH_TIME_FACTOR = 10  # the time limit of a batch, as a multiple of that of a single request
MAX_OBSERVATION_SIZE = 20_000  # distinct names
MAX_CONTROL_NAMES = 1_000
MAX_BATCH_ITEMS = 1_000
MAX_TOP_K = 100
MAX_TREE_NODES = 100
MAX_TREE_DEPTH = 32
MAX_PATH_LENGTH = 8  # edge types in an aggregate's path, and relations in a hierarchy
MAX_PAGE_SIZE = 10_000
MAX_LISTED_ENTITIES = 100  # entities in a scored hypothesis's `conclusion` and `extra`
MAX_PLAUSIBILITIES = 1_000  # of a hypothesis's missing entities
MAX_PROJECTIONS = 5  # the upper bound on `controls.max_projections`
SIGNIFICANCE_LEVEL = 0.05  # the largest p-value that counts as significant
MAX_CHANCE_TRIALS = 999
MAX_EVIDENCE_ITEMS = 20_000  # top_k × observed names
