//! The tables' columns. Each field is a column of that name; the writer adds `trace`.

mod cache;
mod estimates;
mod objects;
mod phases;
mod tuning;

pub use cache::*;
pub use estimates::*;
pub use objects::*;
pub use phases::*;
pub use tuning::*;

use super::{
    Text,
    columns::{Column, Columns, rows},
};

/// The names of all tables.
pub fn table_names() -> impl Iterator<Item = &'static str> {
    [NAMES, cache::NAMES, estimates::NAMES, objects::NAMES, phases::NAMES, tuning::NAMES]
        .into_iter()
        .flatten()
        .copied()
}

rows! {
    /// The columns that name a site. What the trace does not know is null.
    SiteColumns {
        /// The key into `sites`. Only `contexts` has rows without one.
        site_id: Option<i64>,
        /// The executable or library.
        module: Option<Text>,
        /// The function of the innermost inline frame.
        function: Option<Text>,
        /// Its source file.
        file: Option<Text>,
        /// Its line.
        line: Option<i64>,
        /// The function of the outermost inline frame.
        outer_function: Option<Text>,
        /// Its source file.
        outer_file: Option<Text>,
        /// Its line.
        outer_line: Option<i64>,
    }

    /// Parts of an expected benefit. They overlap.
    BenefitParts {
        /// From instructions that cost much.
        heavy_benefit: i64,
        /// From later instructions whose results the condition decides.
        chained_benefit: i64,
        /// From earlier instructions whose results are no longer needed.
        sliced_benefit: i64,
        /// From instructions that are dead only if other conditions hold too.
        combined_benefit: i64,
    }

    /// A figure of the whole trace.
    MetricRow in "metrics" {
        /// One of the names in [`metric`].
        name: String,
        /// The count.
        value: i64,
    }

    /// A trace of a dataset.
    TraceRow in "traces" {
        /// Its file, as it was named to `batch`; null if that is not known.
        file: Option<String>,
        /// The recorded command line.
        command: String,
        /// The analyses that ran, separated by commas.
        analyses: String,
        /// Whether it was cut, or a process ran on untraced.
        partial: bool,
    }

    /// An instruction that ran.
    SiteRow in "sites" {
        /// Its names.
        site: SiteColumns,
        /// Its address in the module, or in memory if it has no module.
        address: i64,
        /// The instruction as text.
        disassembly: String,
        /// How often it retired.
        executions: i64,
        /// Whether its module is the dynamic loader.
        loader: bool,
    }

    /// A source file that was on the recording machine.
    SourceRow in "sources" {
        /// Its path, as in the site columns.
        file: String,
        /// Its content's [digest](crate::sources::digest_text).
        digest: String,
        /// Whether it was written after its module was built, so that lines may have moved.
        newer_than_module: bool,
    }

    /// A call path. The root has id 0.
    ContextRow in "contexts" {
        /// Its id.
        context_id: i64,
        /// The path without its last call; null for the root.
        parent_id: Option<i64>,
        /// `root`, `call`, `tail_call`, `inlined` or `signal`.
        kind: Text,
        /// The last call.
        site: SiteColumns,
        /// The call's address in its module.
        address: Option<i64>,
        /// The signal's number.
        signal: Option<i64>,
        /// Whether the call is part of a recursion, so that others may lie between it and its parent.
        recursive: bool,
    }

    /// A condition that made an operation trivial in one thread.
    TrivialityRow in "triviality" {
        /// The operation.
        site: SiteColumns,
        /// The key into `contexts`.
        context_id: i64,
        /// The thread's number in the trace.
        thread: i64,
        /// `absorbing`, `identical` or `functional`.
        kind: Text,
        /// The operation in a word or two, such as `multiply` or `call of exp`.
        operation: Text,
        /// What held, such as `factor xmm1 == 0`.
        condition: Text,
        /// How often the operation ran in this context and thread. Its conditions each repeat it.
        executions: i64,
        /// How often the condition held in all lanes, and no earlier condition implied it.
        trivial: i64,
        /// The lanes of all those executions.
        lanes: i64,
        /// The lanes in which the condition held. A lane counts for one condition.
        trivial_lanes: i64,
        /// The cost of the work that the trivial executions did not need.
        expected_benefit: i64,
        /// That, less the cost of testing the condition in every execution.
        branch_benefit: i64,
        /// Where the expected benefit comes from.
        parts: BenefitParts,
        /// The cost of the test in one execution.
        guard_cost: i64,
        /// What else is dead in at least half of the site's trivial executions, in words.
        dead_work: Option<Text>,
        /// The lines of that work, in the operation's file.
        dead_lines: Option<Text>,
        /// The function that made the trivial value, if known.
        origin_function: Option<Text>,
        /// Its source file.
        origin_file: Option<Text>,
        /// Its line.
        origin_line: Option<i64>,
        /// That instruction's key into `sites`.
        origin_site_id: Option<i64>,
        /// The sort of origin, such as `computed`, `input` or `fresh`; null if it was not followed.
        origin_kind: Option<Text>,
        /// The library function, system call, variable or file that the value came from.
        origin_name: Option<Text>,
        /// How many in a hundred of the values that were followed had this origin.
        origin_percent: Option<i64>,
        /// The data object that most of those values were loaded from.
        object: Option<Text>,
    }

    /// An instruction in the dataflow graph around a root, with one of its inputs.
    TrivialityGraphRow in "triviality_graphs" {
        /// The `site_id` of the graph's rows in `triviality`.
        root_site_id: i64,
        /// Their condition.
        condition: String,
        /// The instruction. A graph's come in the order in which they ran.
        site: SiteColumns,
        /// `root`, `chain` or `slice` if it is dead; else `live`.
        role: String,
        /// The cost of one execution.
        cost: i64,
        /// An earlier instruction of the graph whose result it reads; null if there is none.
        input_site_id: Option<i64>,
        /// Whether that result is the operand that the condition is about.
        tested: bool,
    }

    /// The trivial work of one thread.
    TrivialityThreadRow in "triviality_threads" {
        /// The thread's number in the trace.
        thread: i64,
        /// The cost of all its instructions.
        cost: i64,
        /// The sum of its expected benefits.
        expected_benefit: i64,
        /// The sum of its positive branch benefits.
        branch_benefit: i64,
        /// Where the expected benefit comes from.
        parts: BenefitParts,
    }

    /// Wasted accesses of one site, paired with another.
    RedundancyRow in "redundancy" {
        /// `dead_store`, `silent_store` or `redundant_load`.
        kind: Text,
        /// `data`, `linkage`, `wait` or `first_touch`.
        class: Text,
        /// False for values that only matched within the tolerance.
        exact: bool,
        /// The wasted access.
        site: SiteColumns,
        /// The key into `contexts`; the root's for an access of any class but `data`.
        context_id: i64,
        /// The overwriting store, the last writer or the earlier load; null if there is none.
        other_site_id: Option<i64>,
        /// Its function.
        other_function: Option<Text>,
        /// Its source file.
        other_file: Option<Text>,
        /// Its line.
        other_line: Option<i64>,
        /// Its context.
        other_context_id: Option<i64>,
        /// The data object, if known.
        object: Option<Text>,
        /// For a redundant load: the head of the outermost loop that iterated between the two.
        scope_site_id: Option<i64>,
        /// Its function.
        scope_function: Option<Text>,
        /// Its source file.
        scope_file: Option<Text>,
        /// Its line.
        scope_line: Option<i64>,
        /// For redundant zeros: `0` for each byte that the site only ever loaded as zero, else `X`.
        zero_map: Option<Text>,
        /// For a repeated call: the function.
        callee: Option<Text>,
        /// How many accesses, operations or calls.
        count: i64,
        /// Their bytes: those of an operation's result, or of a call's arguments.
        bytes: i64,
        /// For operations and calls: the instructions that they ran.
        instructions: Option<i64>,
    }

    /// One bin of a reuse profile.
    ReuseRow in "reuse" {
        /// `crd` or `prd`.
        profile: String,
        /// The most threads that worked together.
        cores: i64,
        /// The part of the program, as in [`ReuseRegionRow`].
        region: String,
        /// `private` or `shared`.
        sharing: String,
        /// `reuse`, `cold`, `coherence` or `unknown`.
        outcome: String,
        /// The least distance in the bin, in lines; null unless the outcome is `reuse`.
        distance_min: Option<i64>,
        /// The greatest.
        distance_max: Option<i64>,
        /// How many references.
        count: i64,
    }

    /// A part of the program between forks, joins and barriers.
    ReuseRegionRow in "reuse_regions" {
        /// `serial`, `waiting`, `all`, or a function with the place at which the part starts.
        region: String,
        /// Its first instruction, or the call of the barrier before it.
        site: SiteColumns,
        /// How many threads ever ran it.
        threads: i64,
        /// How many references they made in it.
        references: i64,
    }

    /// A point of a miss-ratio curve, for fully associative LRU caches.
    ReuseCurveRow in "reuse_curves" {
        /// `crd` for a shared cache, or `prd` for private ones.
        profile: String,
        /// As in [`ReuseRow`].
        cores: i64,
        /// The bytes in the shared cache, or in each private one.
        capacity: i64,
        /// Cold and coherence misses, and reuses that are too far.
        misses: i64,
        /// Their share of the references whose outcome is known.
        miss_ratio: f64,
        /// Misses per thousand instructions; null if the trace holds none.
        mpki: Option<f64>,
    }

    /// The capacities, in bytes, at which a program's use of caches changes.
    ReuseCapacityRow in "reuse_capacities" {
        /// As in [`ReuseRow`].
        cores: i64,
        /// A shared cache of this size hits at every reuse.
        cmax: i64,
        /// So do private caches of this size each.
        cmax_private: i64,
        /// From here on, the added cores add no misses to a shared cache. Only in predictions.
        ccore: Option<i64>,
        /// The least at which a shared cache beats private ones of the same total; null if none.
        cshare: Option<i64>,
    }

    /// How well a prediction matches a profile that it was not made from.
    ReuseAccuracyRow in "reuse_accuracy" {
        /// `crd` or `prd`.
        profile: String,
        /// The measured profile's cores.
        cores: i64,
        /// Its problem size, if sizes were given.
        size: Option<i64>,
        /// One less half the distance between the two histograms.
        profile_accuracy: f64,
        /// One less the mean relative error of the misses, over capacities.
        performance_accuracy: f64,
    }

    /// One power-of-two bin of a site's reuse profile.
    ReuseSiteRow in "reuse_sites" {
        /// `crd` or `prd`.
        profile: Text,
        /// The instruction that made the references.
        site: SiteColumns,
        /// The data object, if known.
        object: Option<Text>,
        /// As in [`ReuseRow`].
        outcome: Text,
        /// The least distance in the bin, in lines; null unless the outcome is `reuse`.
        distance_min: Option<i64>,
        /// The greatest.
        distance_max: Option<i64>,
        /// How many references.
        count: i64,
    }
}

/// The names in the `metrics` table.
pub mod metric {
    /// Instructions retired.
    pub const INSTRUCTIONS: &str = "instructions";
    /// Accesses that read. A read-modify-write is a load and a store.
    pub const LOADS: &str = "loads";
    /// Accesses that write.
    pub const STORES: &str = "stores";
    /// The bytes of all loads: what redundant loads are a fraction of.
    pub const BYTES_LOADED: &str = "bytes_loaded";
    /// The bytes of all stores: what dead and silent stores are a fraction of.
    pub const BYTES_STORED: &str = "bytes_stored";
    /// The program's threads.
    pub const THREADS: &str = "threads";
    /// The program's processes.
    pub const PROCESSES: &str = "processes";
    /// The cost of all instructions: what benefits are a fraction of.
    pub const TOTAL_COST: &str = "total_cost";
    /// Executions of instructions whose operands are not known, such as those of x87.
    pub const UNEXAMINED_INSTRUCTIONS: &str = "unexamined_instructions";
    /// Their part of the total cost.
    pub const UNEXAMINED_COST: &str = "unexamined_cost";
    /// Executions of operations that could be trivial. Only with `triviality`.
    pub const CHECKED_OPERATIONS: &str = "checked_operations";
    /// Those that were. Only with `triviality`.
    pub const TRIVIAL_OPERATIONS: &str = "trivial_operations";
    /// The sum of the expected benefits. Only with `triviality`.
    pub const EXPECTED_BENEFIT: &str = "expected_benefit";
    /// The sum of the positive branch benefits. Only with `triviality`.
    pub const BRANCH_BENEFIT: &str = "branch_benefit";
    /// Calls of pure math functions: what repeated calls are a fraction of. Only with `repeated_call`.
    pub const MATH_CALLS: &str = "math_calls";
    /// References to lines: the sum of either profile. Only with `reuse`.
    pub const REFERENCES: &str = "references";
    /// The instructions that the profiles cover: uniform order leaves out waiting. Only with `reuse`.
    pub const PROFILED_INSTRUCTIONS: &str = "profiled_instructions";
    /// The instructions that were analyzed. Only in estimates, whose other figures are scaled up.
    pub const SAMPLED_INSTRUCTIONS: &str = "sampled_instructions";
    /// The size of a line in bytes. Only with `reuse`.
    pub const LINE_SIZE: &str = "line_size";
}
