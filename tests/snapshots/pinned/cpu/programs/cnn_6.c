#define STAGE stage_a3f7dc4be550e1c647704df6
#define PACK stage_a3f7dc4be550e1c647704df6_pack
typedef struct {
  const float *x0;
  float *result;
} Operands;
INLINE Operands operands_at(void *const *addresses) {
  return (Operands){addresses[0], addresses[1]};
}
int STAGE(void *const *addresses, const void *blocks, char *scratch, long first_row, long last_row,
          long first_column, long last_column) {
  const Operands operands = operands_at(addresses), *o = &operands;
  int is_faulty = 0;
  for (long first = first_column, last; first < last_column; first = last) {
    last = least(first + 1024, last_column);
    for (long row = first_row; row < last_row; row++) {
      float *restrict kept3 = (void *)(scratch + 0);
      float total1_lanes[8];
      VECTORISED for (long lane = 0; lane < 8; lane++) {
        total1_lanes[lane] = -__builtin_inff();
      }
      for (long at = 0; at + 8 <= 10; at += 8)
        VECTORISED for (int lane = 0; lane < 8; lane++) {
          const long i1 = at + lane, place = i1, repeated = 0;
          const float v0 = o->x0[i1];
          const float fresh = lane < repeated ? -__builtin_inff() : v0;
          total1_lanes[lane] = total1_lanes[lane] < fresh ? fresh : total1_lanes[lane];
        }
      if (10 > 8 && 10 % 8) {
        int repeated = 8 - 10 % 8;
        __asm__("" : "+r"(repeated));
        VECTORISED for (int lane = 0; lane < 8; lane++) {
          const long i1 = 10 - 8 + lane, place = i1 + repeated;
          const float v0 = o->x0[i1];
          const float fresh = lane < repeated ? -__builtin_inff() : v0;
          total1_lanes[lane] = total1_lanes[lane] < fresh ? fresh : total1_lanes[lane];
        }
      }
      if (10 < 8)
        for (int lane = 0; lane < 10; lane++) {
          const long i1 = lane, place = lane, repeated = 0;
          const float v0 = o->x0[i1];
          const float fresh = lane < repeated ? -__builtin_inff() : v0;
          total1_lanes[lane] = total1_lanes[lane] < fresh ? fresh : total1_lanes[lane];
        }
      VECTORISED for (long lane = 0; lane < 4; lane++) {
        total1_lanes[lane] = total1_lanes[lane] < total1_lanes[lane + 4] ? total1_lanes[lane + 4] : total1_lanes[lane];
      }
      UNROLLED for (long lane = 0; lane < 2; lane++) {
        total1_lanes[lane] = total1_lanes[lane] < total1_lanes[lane + 2] ? total1_lanes[lane + 2] : total1_lanes[lane];
      }
      UNROLLED for (long lane = 0; lane < 1; lane++) {
        total1_lanes[lane] = total1_lanes[lane] < total1_lanes[lane + 1] ? total1_lanes[lane + 1] : total1_lanes[lane];
      }
      const float total1 = total1_lanes[0];
      float total4_lanes[8];
      VECTORISED for (long lane = 0; lane < 8; lane++) {
        total4_lanes[lane] = 0.0f;
      }
      for (long at = 0; at + 8 <= 10; at += 8)
        VECTORISED for (int lane = 0; lane < 8; lane++) {
          const long i1 = at + lane, place = i1, repeated = 0;
          const float v0 = o->x0[i1];
          const float v1 = (float)total1;
          const float v2 = (float)(v0 - v1);
          const float v3 = (float)(quick_exp(v2));
          kept3[place] = v3;
          const float fresh = lane < repeated ? 0.0f : v3;
          total4_lanes[lane] = total4_lanes[lane] + fresh;
        }
      if (10 > 8 && 10 % 8) {
        int repeated = 8 - 10 % 8;
        __asm__("" : "+r"(repeated));
        VECTORISED for (int lane = 0; lane < 8; lane++) {
          const long i1 = 10 - 8 + lane, place = i1 + repeated;
          const float v0 = o->x0[i1];
          const float v1 = (float)total1;
          const float v2 = (float)(v0 - v1);
          const float v3 = (float)(quick_exp(v2));
          kept3[place] = v3;
          const float fresh = lane < repeated ? 0.0f : v3;
          total4_lanes[lane] = total4_lanes[lane] + fresh;
        }
      }
      if (10 < 8)
        for (int lane = 0; lane < 10; lane++) {
          const long i1 = lane, place = lane, repeated = 0;
          const float v0 = o->x0[i1];
          const float v1 = (float)total1;
          const float v2 = (float)(v0 - v1);
          const float v3 = (float)(quick_exp(v2));
          kept3[place] = v3;
          const float fresh = lane < repeated ? 0.0f : v3;
          total4_lanes[lane] = total4_lanes[lane] + fresh;
        }
      VECTORISED for (long lane = 0; lane < 4; lane++) {
        total4_lanes[lane] = total4_lanes[lane] + total4_lanes[lane + 4];
      }
      UNROLLED for (long lane = 0; lane < 2; lane++) {
        total4_lanes[lane] = total4_lanes[lane] + total4_lanes[lane + 2];
      }
      UNROLLED for (long lane = 0; lane < 1; lane++) {
        total4_lanes[lane] = total4_lanes[lane] + total4_lanes[lane + 1];
      }
      const float total4 = total4_lanes[0];
      for (long at = 0; at + 8 <= 10; at += 8)
        VECTORISED for (int lane = 0; lane < 8; lane++) {
          const long i1 = at + lane, place = i1, repeated = 0;
          const float v3 = kept3[place];
          const float v4 = (float)total4;
          const float v5 = (float)(v3 * (1 / v4));
          o->result[i1] = v5;
        }
      if (10 > 8 && 10 % 8) {
        int repeated = 8 - 10 % 8;
        __asm__("" : "+r"(repeated));
        VECTORISED for (int lane = 0; lane < 8; lane++) {
          const long i1 = 10 - 8 + lane, place = i1 + repeated;
          const float v3 = kept3[place];
          const float v4 = (float)total4;
          const float v5 = (float)(v3 * (1 / v4));
          o->result[i1] = v5;
        }
      }
      if (10 < 8)
        for (int lane = 0; lane < 10; lane++) {
          const long i1 = lane, place = lane, repeated = 0;
          const float v3 = kept3[place];
          const float v4 = (float)total4;
          const float v5 = (float)(v3 * (1 / v4));
          o->result[i1] = v5;
        }
    }
  }
  return is_faulty;
}
