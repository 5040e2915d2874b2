"""The numbers of the default recipe. A pair is a lower and an upper limit, and n counts rows.

They were chosen on validation rows, split from the training rows of everyday tables.
"""

# The network.
N_LAYERS = 3  # two do as well on small tables, and worse on large, sharp ones
WIDTH = (64, 128)  # the root of n with a teacher, else the upper limit
ROWS_PER_SEGMENT = 100  # of a curve
N_SEGMENTS = (4, 256)  # with a teacher, at least one for each ramp
RANK_SHARE = 0.25  # of a curve's first shape; the rest is a robust scaling
EXTRA_CURVES = 4  # of an input; interactions are learned far less well from one bend
EXTRA_HEIGHT = 0.4  # of an extra curve's first shape
MOST_BENT_INPUTS = 16  # the others have no extra curves

# The schedule.
BATCHES_PER_EPOCH = 16
N_EPOCHS = (5, 150)
BETA2 = 0.95  # a short memory, since the gradients change when the term sets in
WARM_UP_SHARE = 0.05
MOST_SHRINKAGE = 0.15  # the rate times the decay
CURVE_DECAY = 0.3

# The schedule with a teacher.
TAUGHT_BATCH = (32, 128)
LARGEST_BATCH = 256
MOST_BATCHES = 400  # in a pass, before a batch grows past its upper limit
EPOCH_BATCHES = 150  # at most, or a large table's steps could only be whole passes
MIXED_PER_BATCH = 96
PLAIN_STEPS_PER_ROOT = 11  # of n, where boosting gains in full; 8 lose 2% on a sharp table
FULL_GAIN = 0.3  # of the additive model's loss
LATER_STEPS_PER_CUBE_ROOT = 16  # these have the term, and cost several times as much
LATER_STEPS = (160, 260)  # more cost a large table loss, and add no agreement
LATER_RATE = 0.5  # the noise of both pairs would shake out what the plain epochs have learned
RATE_TIMES_ROOT = 0.6
TAUGHT_RATE = (4e-3, 1e-2)
TAUGHT_DECAY = 0.3
CURVE_DECAY_ROWS = 2000  # the curves' decay is at most this over n

# The schedule on the labels alone.
LABEL_RATE = 5e-3
N_STEPS = (300, 20_000)
STEPS_PER_ROW = 0.6
LABEL_STEPS = 1250
ROWS_PER_STEP = 6  # for a large table
DECAY_ROWS = 4000  # the decay is this over n
MOST_DECAY = 30.0
MOST_DECAY_WITHOUT_CURVES = 1.0
OWN_MODULE_DECAY = 0.01

# Early stopping.
VALIDATION_SHARE = 0.1
MAX_VALIDATION_ROWS = 10_000
STOPPING_FINAL_RATE = 0.1
AVERAGED_EPOCHS = 2.0
PATIENCE_EPOCHS = 6
PATIENCE_STEPS = 100

# The consensus term.
TAUGHT_RAMP = 0.1  # the share of the later steps over which lambda rises
LABEL_RAMP = 0.05
OWN_MODULE_RAMP = 1 / 3
RANK_SOFTNESS = 1.25  # over the number of columns
RANK_FLOOR = 0.03  # a lower one spends the term on columns that LIME's noise orders anyway
LOWEST_RANK_FLOOR = 1e-4
RANK_KNEE = 0.01  # the root keeps the term pulling when the ranks nearly agree
# The term is the teacher's held-out loss times one of these.
STRENGTH = {"slopes": 0.9, "contributions": 3.5, "both pairs": 2.4}
FREE_STRENGTH = 2.4  # with keep_effects=False
TYPICAL_LOSS = 0.3  # stands in where no held-out loss is measured

# Both pairs.
SLOPE_ROWS = 48  # explained in a step
CONTRIBUTION_ROWS = 48
LEAST_STEPS_FOR_TURNS = 20  # a shorter run would favour one pair
TURN_STRENGTH = 7 / 6  # makes up for the noise of training one pair at a time
MOST_COLUMNS_FOR_BOTH_PAIRS = 300  # past these, a step's samples tell too little of each column
MOST_INPUTS_FOR_BOTH_PAIRS = 3000
# For the slopes, the order of LIME and SHAP, and first reasons. The last bends the model most.
SHARES_BY_FOCUS = {"auto": (0.33, 0.54, 0.13), "all": (0.38, 0.62, 0.0), "top": (0.22, 0.1, 0.68)}

# First reasons.
TOP_SHARE = 0.5  # for explainers that the user names
TOP_SHARPNESS = 3
TOP_FLOOR = 0.01

# Keeping effects.
# Against the term, at lambda 0.5. With less, the default's reasons are less right.
ANCHOR = {"slopes": 0.0, "contributions": 0.2, "both pairs": 0.85}
TOP_ANCHOR = 1.0
NAMED_ANCHOR = 3.0  # for each named column
# Of the columns' mean squared effect. Where the anchor is firm, a minor column may move more.
ANCHOR_FLOOR = {"slopes": 0.03, "contributions": 0.03, "both pairs": 0.2}
LEAST_ANCHORED = 1e-10  # a smaller squared effect is rounding
ANCHOR_PAIRS = 48  # in a step
ANCHOR_STEPS = 100  # after which the pairs repeat

# The additive model.
N_RAMPS = 16  # of an input
N_SWEEPS = 10
FOLD_SWEEPS = 2  # from the model of all the rows to that of a fold
# The common penalty counts as this over n terms. Few rows would pick columns by chance.
COMMON_PULL_ROWS = 400
COMMON_PULL = (0.2, 2.0)

# Boosting.
N_FOLDS = 5
N_BAGS = (2, 5)  # one bag loses several percent on a sharp table
BAGGED_ROWS = 10_000  # the bags are this over n and over the scores
BAGGED_COUNTS = 30_000  # likewise under a log link, where a bag depends much on the rows it omits
START_SHARES = (0.1, 0.7)  # of the additive model
BOOSTING_RATE = 0.15
STAGE_ROUNDS = (10, 10, 15, 20, 30, 45, 70)  # short at first, while Newton's step is far off
LEAST_STAGE_GAIN = 0.002
MAX_TREES = 600  # of a bag; each score adds a tree to every round
ROWS_PER_LEAF = 150
N_LEAVES = (8, 31)
LEAST_ROWS_IN_LEAF = 10
COLUMN_SHARE = 0.5  # at each split

# The teacher's answers.
LABEL_SHARE = 0.3  # where boosting gains in full
SCATTER = 0.3  # of a quantile's residuals
MOST_SWAPPED = 0.5  # of a mixed row's cells
MIXED_ROWS = (10_000, 50_000)
