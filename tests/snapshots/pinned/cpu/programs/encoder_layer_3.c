#define STAGE stage_c2de739e1845a6c5eb788547
#define PACK stage_c2de739e1845a6c5eb788547_pack
typedef struct {
  const float *x0;
  float x1;
  float x2;
  float x3;
  const float *x4;
  const float *x5;
  float *result;
} Operands;
INLINE Operands operands_at(void *const *addresses) {
  return (Operands){addresses[0], *(const float *)addresses[1], *(const float *)addresses[2], *(const float *)addresses[3], addresses[4], addresses[5], addresses[6]};
}
int STAGE(void *const *addresses, const void *blocks, char *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  int is_faulty = 0;
  for (long first = first_column, last; first < last_column; first = last) {
    last = least(first + 1024, last_column);
    for (long row = first_row; row < last_row; row++) {
      const long i1 = row;
      float total6_lanes[8];
      VECTORISED for (long lane = 0; lane < 8; lane++) {
        total6_lanes[lane] = 0.0f;
      }
      for (long at = 0; at + 8 <= 96; at += 8)
        VECTORISED for (int lane = 0; lane < 8; lane++) {
          const long i2 = at + lane, place = i2, repeated = 0;
          const float v0 = o->x0[i1 * 96 + i2];
          const float fresh = lane < repeated ? 0.0f : v0;
          total6_lanes[lane] = total6_lanes[lane] + fresh;
        }
      if (96 > 8 && 96 % 8) {
        int repeated = 8 - 96 % 8;
        __asm__("" : "+r"(repeated));
        VECTORISED for (int lane = 0; lane < 8; lane++) {
          const long i2 = 96 - 8 + lane, place = i2 + repeated;
          const float v0 = o->x0[i1 * 96 + i2];
          const float fresh = lane < repeated ? 0.0f : v0;
          total6_lanes[lane] = total6_lanes[lane] + fresh;
        }
      }
      if (96 < 8)
        for (int lane = 0; lane < 96; lane++) {
          const long i2 = lane, place = lane, repeated = 0;
          const float v0 = o->x0[i1 * 96 + i2];
          const float fresh = lane < repeated ? 0.0f : v0;
          total6_lanes[lane] = total6_lanes[lane] + fresh;
        }
      VECTORISED for (long lane = 0; lane < 4; lane++) {
        total6_lanes[lane] = total6_lanes[lane] + total6_lanes[lane + 4];
      }
      UNROLLED for (long lane = 0; lane < 2; lane++) {
        total6_lanes[lane] = total6_lanes[lane] + total6_lanes[lane + 2];
      }
      UNROLLED for (long lane = 0; lane < 1; lane++) {
        total6_lanes[lane] = total6_lanes[lane] + total6_lanes[lane + 1];
      }
      const float total6 = total6_lanes[0];
      float total10_lanes[8];
      VECTORISED for (long lane = 0; lane < 8; lane++) {
        total10_lanes[lane] = 0.0f;
      }
      for (long at = 0; at + 8 <= 96; at += 8)
        VECTORISED for (int lane = 0; lane < 8; lane++) {
          const long i2 = at + lane, place = i2, repeated = 0;
          const float v0 = o->x0[i1 * 96 + i2];
          const float v1 = o->x1;
          const float v6 = (float)total6;
          const float v7 = (float)(v6 * (1 / v1));
          const float v8 = (float)(v0 - v7);
          const float v9 = (float)(v8 * v8);
          const float fresh = lane < repeated ? 0.0f : v9;
          total10_lanes[lane] = total10_lanes[lane] + fresh;
        }
      if (96 > 8 && 96 % 8) {
        int repeated = 8 - 96 % 8;
        __asm__("" : "+r"(repeated));
        VECTORISED for (int lane = 0; lane < 8; lane++) {
          const long i2 = 96 - 8 + lane, place = i2 + repeated;
          const float v0 = o->x0[i1 * 96 + i2];
          const float v1 = o->x1;
          const float v6 = (float)total6;
          const float v7 = (float)(v6 * (1 / v1));
          const float v8 = (float)(v0 - v7);
          const float v9 = (float)(v8 * v8);
          const float fresh = lane < repeated ? 0.0f : v9;
          total10_lanes[lane] = total10_lanes[lane] + fresh;
        }
      }
      if (96 < 8)
        for (int lane = 0; lane < 96; lane++) {
          const long i2 = lane, place = lane, repeated = 0;
          const float v0 = o->x0[i1 * 96 + i2];
          const float v1 = o->x1;
          const float v6 = (float)total6;
          const float v7 = (float)(v6 * (1 / v1));
          const float v8 = (float)(v0 - v7);
          const float v9 = (float)(v8 * v8);
          const float fresh = lane < repeated ? 0.0f : v9;
          total10_lanes[lane] = total10_lanes[lane] + fresh;
        }
      VECTORISED for (long lane = 0; lane < 4; lane++) {
        total10_lanes[lane] = total10_lanes[lane] + total10_lanes[lane + 4];
      }
      UNROLLED for (long lane = 0; lane < 2; lane++) {
        total10_lanes[lane] = total10_lanes[lane] + total10_lanes[lane + 2];
      }
      UNROLLED for (long lane = 0; lane < 1; lane++) {
        total10_lanes[lane] = total10_lanes[lane] + total10_lanes[lane + 1];
      }
      const float total10 = total10_lanes[0];
      for (long at = 0; at + 8 <= 96; at += 8)
        VECTORISED for (int lane = 0; lane < 8; lane++) {
          const long i2 = at + lane, place = i2, repeated = 0;
          const float v0 = o->x0[i1 * 96 + i2];
          const float v1 = o->x1;
          const float v2 = o->x2;
          const float v3 = o->x3;
          const float v4 = o->x4[i2];
          const float v5 = o->x5[i2];
          const float v6 = (float)total6;
          const float v7 = (float)(v6 * (1 / v1));
          const float v8 = (float)(v0 - v7);
          const float v10 = (float)total10;
          const float v11 = (float)(v10 * (1 / v2));
          const float v12 = (float)(v11 + v3);
          const float v13 = (float)(__builtin_sqrtf(v12));
          const float v14 = (float)(v8 * (1 / v13));
          const float v15 = (float)(v14 * v4);
          const float v16 = (float)(v15 + v5);
          o->result[i1 * 96 + i2] = v16;
        }
      if (96 > 8 && 96 % 8) {
        int repeated = 8 - 96 % 8;
        __asm__("" : "+r"(repeated));
        VECTORISED for (int lane = 0; lane < 8; lane++) {
          const long i2 = 96 - 8 + lane, place = i2 + repeated;
          const float v0 = o->x0[i1 * 96 + i2];
          const float v1 = o->x1;
          const float v2 = o->x2;
          const float v3 = o->x3;
          const float v4 = o->x4[i2];
          const float v5 = o->x5[i2];
          const float v6 = (float)total6;
          const float v7 = (float)(v6 * (1 / v1));
          const float v8 = (float)(v0 - v7);
          const float v10 = (float)total10;
          const float v11 = (float)(v10 * (1 / v2));
          const float v12 = (float)(v11 + v3);
          const float v13 = (float)(__builtin_sqrtf(v12));
          const float v14 = (float)(v8 * (1 / v13));
          const float v15 = (float)(v14 * v4);
          const float v16 = (float)(v15 + v5);
          o->result[i1 * 96 + i2] = v16;
        }
      }
      if (96 < 8)
        for (int lane = 0; lane < 96; lane++) {
          const long i2 = lane, place = lane, repeated = 0;
          const float v0 = o->x0[i1 * 96 + i2];
          const float v1 = o->x1;
          const float v2 = o->x2;
          const float v3 = o->x3;
          const float v4 = o->x4[i2];
          const float v5 = o->x5[i2];
          const float v6 = (float)total6;
          const float v7 = (float)(v6 * (1 / v1));
          const float v8 = (float)(v0 - v7);
          const float v10 = (float)total10;
          const float v11 = (float)(v10 * (1 / v2));
          const float v12 = (float)(v11 + v3);
          const float v13 = (float)(__builtin_sqrtf(v12));
          const float v14 = (float)(v8 * (1 / v13));
          const float v15 = (float)(v14 * v4);
          const float v16 = (float)(v15 + v5);
          o->result[i1 * 96 + i2] = v16;
        }
    }
  }
  return is_faulty;
}
