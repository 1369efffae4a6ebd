"""The terms that a report explains where they first appear."""

from devprof.report.document.glossary import Definition

DEFINITIONS = (
    Definition("RSS or resident", "really in RAM", r"RSS|[Rr]esident"),
    Definition("heap", "what malloc and new hand out", r"[Hh]eap"),
    Definition("requested", "asked for, whether in RAM or not", r"[Rr]equested"),
    Definition("anonymous", "with no file behind it, so the kernel cannot drop it", r"[Aa]nonymous"),
    Definition("mapping", "memory taken with mmap", r"mappings?"),
    Definition("site", "the function that asked for the memory", r"sites?"),
    Definition("ledger", "every resident byte, under one label each", r"[Ll]edger"),
    Definition("hooks", "devprof's code inside the program", r"hooks"),
    Definition("activations", "the outputs of the layers", r"[Aa]ctivations?"),
    Definition("arena", "a pool of memory, for a network's layers or for malloc", r"arena"),
    Definition("slot", "a place in the arena", r"slots?"),
    Definition("touched", "read or written by an inference", r"touched"),
    Definition("page tables", "the kernel's map of a process's memory", r"page tables"),
    Definition("CMA", "memory set aside for devices", r"CMA"),
)
