/* A launch that takes a group of jobs as its argument, so that a recording needs no table in memory, and gives each a
 * range of its blocks. */

/* Whether a launch's arguments may take 32 KB, rather than 4. */
constexpr bool LARGE_ARGUMENTS = CUDART_VERSION >= 12010;

template <class Item, int SIZE>
struct Group {
    Item items[SIZE];
    unsigned first_block[SIZE + 1] = {};
    int count = 0;

    void add(const Item &item, int64_t blocks) {
        items[count] = item;
        first_block[count + 1] = first_block[count] + unsigned(blocks);
        count++;
    }

    bool is_full() const { return count == SIZE; }
    unsigned blocks() const { return first_block[count]; }

    /* The item that this block works on. */
    __device__ int find() const {
        int low = 0, high = count - 1;
        while (low < high) {
            int middle = (low + high) / 2;
            blockIdx.x < first_block[middle + 1] ? high = middle : low = middle + 1;
        }
        return low;
    }
};
