/* How the persistent kernel spreads a pass over the GPU. The choice follows from the shapes alone.
 *
 * A team of blocks takes a group of utterances in one direction. Each block owns some cells, and keeps their weights
 * on the chip. So a product is of one of two kinds:
 *   inward   from all outputs to the block's cells. The block reads the operand whole, as the team has written it,
 *            and its warps split the terms among them.
 *   outward  from the block's cells to all outputs. That makes a part of every sum, and each block collects the parts
 *            of some of them.
 * The recurrent product is inward on the way forward and outward on the way back, and a projection the reverse. Either
 * way only rows as wide as the output pass between blocks, never the gates. */

constexpr int WARPS = BLOCK / WARP;
constexpr int TILE = 16, OCTET = 8; /* the sums and the utterances in one product of the tensor cores */
constexpr int LINE = 4 * PACK;      /* the terms in two such products: 64 bytes of the operand */
constexpr int MAX_OCTETS = 2;       /* in a group */
constexpr int TILES = 4;            /* that a warp takes at once */
constexpr int HELD_LINES = 4;       /* of those tiles' weights, that it can keep in registers */
constexpr int PACKS = 8;            /* of the operand, that a lane loads together */
constexpr int SECTOR = 2 * PACK;    /* elements; a block owns whole ones, since the cache is slow to write parts */
constexpr int PAIR = 2;             /* neighbouring cells or outputs, which one thread finishes */
constexpr int PARTS_AT_ONCE = 16;   /* parts of such a pair that a thread loads together */
constexpr int MAX_WAYS = 4;         /* threads that share the parts of one */
constexpr int SPLITS_AT_ONCE = 4;   /* that it adds up together; those that a product lacks are zeros */

/* The uint4s that hold the weights of a tile for a line, and the operand of an octet for a line. */
constexpr int TILE_LINE_SIZE = 2 * WARP, OCTET_LINE_SIZE = WARP;

/* The floats for each utterance's sums of an inward product: as many as there can be, and a few to part their banks. */
NERV_INLINE constexpr int pitch_of(int octets, bool backward) {
    return (backward ? 1 : MAX_GATES) * PAIR * BLOCK / (octets * OCTET) + 4;
}

/* A block's product, as its warps share it. Warp w has split w % splits of the terms, and the (w / splits)th run of
 * tiles, which it takes in rounds. */
struct Spread {
    int warps, splits, rounds;
    int tiles, lines; /* of each warp in each round */
    int held_lines;   /* of the first round, whose weights stay in registers */
    int start, size;  /* of the other weights in shared memory, and each warp's share of those */
};

/* Places in shared memory are counted in uint4s. */
struct Teams {
    int blocks, count;  /* in each team, and teams in each direction */
    int octets;         /* in a group; team i takes the groups i, i + count, ... in order of length */
    int cells, outputs; /* that each block owns */
    Spread inward, outward;
    int splits_start, splits_size;   /* the inward product's sums, by split and utterance */
    int operand_start, operand_size; /* the outward product's operand, by line, octet and lane */
    int shared_size;
    int ways, way_parts; /* threads that share the collecting of a pair of sums, and the parts that each takes */
    int buffer_size;     /* the parts of one turn, by tile, octet, block and lane */
    uint4 *parts;        /* by direction, team and buffer */
    real *carry;
};

Spread spread_of(int sums, int terms, bool inward, bool holds) {
    int tiles = nerv_ceil_div(sums, TILE), lines = nerv_ceil_div(terms, LINE);
    int runs = inward ? nerv_ceil_div(tiles, TILES) : WARPS;
    Spread spread = {};
    spread.rounds = nerv_ceil_div(tiles, runs * TILES);
    spread.tiles = nerv_ceil_div(tiles, runs * spread.rounds);
    spread.lines = nerv_ceil_div(lines, WARPS / runs);
    spread.splits = nerv_ceil_div(lines, spread.lines);
    spread.warps = nerv_ceil_div(tiles, spread.tiles * spread.rounds) * spread.splits;
    spread.held_lines = holds ? std::min(spread.lines, HELD_LINES) : 0;
    spread.size = (spread.rounds * spread.lines - spread.held_lines) * spread.tiles * TILE_LINE_SIZE;
    return spread;
}

/* Lays out a block of teams whose first four numbers are set. */
void lay_out(Teams &teams, const nerv_recurrence *op, bool backward) {
    bool projects = form_of(op).projects;
    int gates = nerv_gate_count(op->cell) * teams.cells, group = teams.octets * OCTET, size = 0;
    teams.outputs = projects ? nerv_round_up(nerv_ceil_div(op->outputs, teams.blocks), SECTOR) : teams.cells;
    if (!backward || projects) {
        Spread &inward = teams.inward = spread_of(backward ? teams.cells : gates, op->outputs, true, !backward);
        teams.splits_start = inward.warps * inward.size;
        teams.splits_size = nerv_round_up(inward.splits, SPLITS_AT_ONCE) * group * pitch_of(teams.octets, backward) / 4;
        size = teams.splits_start + teams.splits_size;
    }
    if (backward || projects) {
        Spread &outward = teams.outward = spread_of(op->outputs, backward ? gates : teams.cells, false, backward);
        outward.start = size;
        teams.operand_start = size + outward.warps * outward.size;
        teams.operand_size = teams.octets * outward.lines * OCTET_LINE_SIZE;
        size = teams.operand_start + (projects ? 1 : 2) * teams.operand_size; /* two, where no other barrier follows */
        size = std::max(size, teams.operand_start + (TILES - outward.tiles) * TILE_LINE_SIZE); /* see add_lines */
        teams.buffer_size = outward.warps * outward.rounds * outward.tiles * teams.octets * teams.blocks * WARP;
        for (teams.ways = 1; 2 * teams.ways * group * teams.outputs <= PAIR * BLOCK && teams.ways < MAX_WAYS;)
            teams.ways *= 2;
        teams.way_parts = nerv_ceil_div(teams.blocks, teams.ways);
    }
    teams.shared_size = size;
}

/* The cycles that a frame of a group takes, roughly, by figures from an H200. */
double cycles_of(const Teams &teams, const nerv_recurrence *op) {
    constexpr double BESIDES = 900, OCTET_COST = 300, TRIP = 650, MMA = 12;
    constexpr double SHARED_BYTES = 128, CACHE_BYTES = 3000; /* in a cycle: for one block, and for all */
    double cycles = 0, all_blocks = teams.blocks * teams.count * op->directions;
    auto add = [&](const Spread &spread, int trips, double bytes) {
        cycles += BESIDES + OCTET_COST * teams.octets + trips * TRIP + bytes * all_blocks / CACHE_BYTES;
        cycles += MMA * 2 * spread.rounds * spread.lines * TILES * teams.octets;
        cycles += spread.warps * spread.size * sizeof(uint4) / SHARED_BYTES;
    };
    const Spread &inward = teams.inward;
    if (inward.warps > 0)
        add(inward, nerv_ceil_div(inward.lines * teams.octets, PACKS),
            inward.warps * inward.lines * teams.octets * OCTET_LINE_SIZE * sizeof(uint4));
    if (teams.outward.warps > 0) /* its parts are read, and written at half that speed */
        add(teams.outward, nerv_ceil_div(teams.way_parts, PARTS_AT_ONCE),
            3 * teams.buffer_size / teams.blocks * sizeof(uint4));
    return cycles;
}

/* The quickest teams that fit, or teams of no blocks. */
Teams choose_teams(const nerv_recurrence *op, bool backward, int multiprocessors, int shared_bytes) {
    constexpr int MAX_OUTPUTS = 1 << 14; /* far more than fit, and few enough to count their weights in an int */
    Teams best = {};
    double least = INFINITY;
    for (int octets = 1; octets <= MAX_OCTETS && op->outputs <= MAX_OUTPUTS; octets++) {
        int groups = nerv_ceil_div(op->layout.slots, octets * OCTET), most_owned = PAIR * BLOCK / (octets * OCTET);
        for (int cells = SECTOR; cells <= most_owned; cells += SECTOR) {
            int blocks = nerv_ceil_div(op->cells, cells), room = multiprocessors / (blocks * op->directions);
            if (room == 0) continue;
            int waves = nerv_ceil_div(groups, room);
            Teams teams = {blocks, int(nerv_ceil_div(groups, waves)), octets, cells};
            lay_out(teams, op, backward);
            double cycles = waves * cycles_of(teams, op);
            if (cycles < least && teams.outputs <= most_owned && teams.shared_size <= shared_bytes / int(sizeof(uint4)))
                least = cycles, best = teams;
        }
    }
    return best;
}
