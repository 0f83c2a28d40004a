"""What can still be asked of a log that has been pruned."""

from oplog.errors import OplogError
from oplog.log.base import summary_of
from oplog.log.reader import Log
from oplog.words import checkpoint_list


def based_checkpoints(log: Log) -> list[int]:
    """The pruned checkpoints whose tables the base keeps."""
    return sorted(line.last_change for line in summary_of(log).lines) if log.pruned_to else []


def out_of_reach(log: Log, checkpoint: int, cause: OplogError) -> OplogError:
    """The error for a question about tables whose operations were pruned."""
    if based := based_checkpoints(log):
        left = f"The base keeps the tables only at {checkpoint_list(based)}"
    else:
        left = "No base was kept, so look for those rows in a destination"
    return OplogError(f"the tables at checkpoint {checkpoint} cannot be rebuilt: {cause}. {left}.")
