"""Make a vision-language model or a detector forget a concept, measure it, and give it back with a memory.

The names exported here are the public interface. Modules below this one may change in any release.
"""

from unsee.bench.results import Benchmark
from unsee.bench.suites import run_benchmark
from unsee.data.detections import Detections
from unsee.data.inspection import Inspection, inspect_data
from unsee.errors import InputError, NewKeyWarning, TrainingError, UnseeError
from unsee.eval.results import Audit
from unsee.report import Figure, Report
from unsee.results import (
    Answer,
    Estimate,
    Export,
    Grant,
    Log,
    Queue,
    Receipt,
    RequestPage,
    Rotation,
    Status,
    Verification,
)
from unsee.workspace import Workspace, audit_checkpoints

__all__ = [
    "Answer",
    "Audit",
    "Benchmark",
    "Detections",
    "Estimate",
    "Export",
    "Figure",
    "Grant",
    "InputError",
    "Inspection",
    "Log",
    "NewKeyWarning",
    "Queue",
    "Receipt",
    "Report",
    "RequestPage",
    "Rotation",
    "Status",
    "TrainingError",
    "UnseeError",
    "Verification",
    "Workspace",
    "audit_checkpoints",
    "inspect_data",
    "run_benchmark",
]
