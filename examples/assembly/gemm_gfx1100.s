// gemm(c, a, bt, n, workgroups): c = a b for square bf16 matrices, accumulated in float32.
// A workgroup of 256 threads makes a 256 x 256 tile, a column for each thread. It is plain, not fast.
    .amdgcn_target "amdgcn-amd-amdhsa--gfx1100"
    .text
    .globl gemm
    .p2align 8
    .type gemm,@function
gemm:                                       // s[0:1] arguments, s2 workgroup, v0 thread
    s_load_b128 s[4:7], s[0:1], 0x0         // c, a
    s_load_b64 s[8:9], s[0:1], 0x10         // bt
    s_load_b32 s10, s[0:1], 0x18            // n
    s_waitcnt lgkmcnt(0)
    s_lshr_b32 s11, s10, 8                  // tiles across
    s_mov_b32 s12, 0                        // the row
find_tile:                                  // there is no scalar divide
    s_cmp_lt_u32 s2, s11
    s_cbranch_scc1 found
    s_sub_u32 s2, s2, s11
    s_add_u32 s12, s12, 256
    s_branch find_tile
found:
    s_add_u32 s13, s12, 256                 // the row after the tile
    s_lshl_b32 s14, s10, 1                  // a row's bytes
    v_and_b32 v0, 0x3ff, v0
    v_lshl_add_u32 v1, s2, 8, v0            // the column
    v_mul_lo_u32 v2, v1, s14
row:
    s_mul_i32 s15, s12, s14
    v_mov_b32 v3, s15
    v_mov_b32 v4, v2
    v_mov_b32 v5, 0
    s_lshr_b32 s16, s10, 3
depth:                                      // eight terms a pass
    global_load_b128 v[8:11], v3, s[6:7]
    global_load_b128 v[12:15], v4, s[8:9]
    v_add_nc_u32 v3, 16, v3
    v_add_nc_u32 v4, 16, v4
    s_waitcnt vmcnt(0)
.irp pair, 0, 1, 2, 3
    v_lshlrev_b32 v6, 16, v[8+\pair]
    v_lshlrev_b32 v7, 16, v[12+\pair]
    v_fmac_f32 v5, v6, v7
    v_and_b32 v6, 0xffff0000, v[8+\pair]
    v_and_b32 v7, 0xffff0000, v[12+\pair]
    v_fmac_f32 v5, v6, v7
.endr
    s_sub_u32 s16, s16, 1
    s_cmp_lg_u32 s16, 0
    s_cbranch_scc1 depth
    v_bfe_u32 v6, v5, 16, 1                 // round to nearest even
    v_add3_u32 v5, v5, v6, 0x7fff
    v_lshrrev_b32 v5, 16, v5
    v_lshl_add_u32 v6, v1, 1, s15
    global_store_b16 v6, v5, s[4:5]
    s_add_u32 s12, s12, 1
    s_cmp_lt_u32 s12, s13
    s_cbranch_scc1 row
    s_endpgm

    .rodata                                 // tinygrad reads the descriptor at its start
    .p2align 6
    .amdhsa_kernel gemm
        .amdhsa_user_sgpr_kernarg_segment_ptr 1
        .amdhsa_kernarg_size 32
        .amdhsa_next_free_vgpr 16
        .amdhsa_next_free_sgpr 17
        .amdhsa_wavefront_size32 1
    .end_amdhsa_kernel
