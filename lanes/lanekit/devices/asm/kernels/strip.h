/* The matmul micro-kernel's contract, for C and for assembly.
 *
 * It makes c = a b, or c += a b, on a strip of tiles, each of a fixed number of rows and of whole
 * vectors. Strides are in bytes, and nothing needs alignment. It leaves b and c at the next tile.
 *
 * Meanwhile it prefetches six rows from `next_a`, which may point anywhere. And each of the first
 * `pack_tiles` tiles copies `pack_rows` rows, as wide as the widest tile, of another block of b:
 * from one panel's columns at `from` to that panel at `to`. `pack_tiles` ends as 0 or less. */
#pragma once

#define STRIP_UNROLL 8 /* steps of k in one unit of `pace` */

/* Each field is 8 bytes. NEON loads neighbours in pairs, so their order matters. */
/* clang-format off */
#define STRIP_FIELDS(FIELD)                                                                  \
    FIELD(long, k) FIELD(long, tiles)           /* both at least 1 */                        \
    FIELD(const void *, a) FIELD(long, lda)                                                  \
    FIELD(const void *, b) FIELD(long, ldb)                                                  \
    FIELD(long, panel)                          /* from one tile's b to the next one's */    \
    FIELD(float *, c) FIELD(long, ldc) FIELD(long, accumulate)                               \
    FIELD(const void *, next_a) FIELD(long, next_lda)                                        \
    FIELD(long, pack_tiles) FIELD(long, pack_rows)                                           \
    FIELD(const void *, from) FIELD(long, ld_from)                                           \
    FIELD(float *, to) FIELD(long, to_panel)                                                 \
    FIELD(long, lead)                           /* in panels, from `from` to its prefetch */ \
    FIELD(long, last_lead)                      /* the same in bytes, for the last `lead` */ \
    FIELD(long, pace)                           /* the steps after each row that is packed */
/* clang-format on */

#ifdef __ASSEMBLER__
/* Each field's offset, as strip_FIELD. */
#define STRIP_NAME(type, name) , name
.set strip_bytes, 0
.irp field STRIP_FIELDS(STRIP_NAME)
.set strip_\field, strip_bytes
.set strip_bytes, strip_bytes + 8
.endr
#else
#define STRIP_MEMBER(type, name) type name;
struct strip {
    STRIP_FIELDS(STRIP_MEMBER)
};
typedef void tile_fn(struct strip *strip);
#endif
