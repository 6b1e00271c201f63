// Prints the instruction set, then hashes of the rounded numbers and of their sums, which every build must share.
// It fails if a sum differs from that of plain 64-bit arithmetic. With an argument, it uses VNNI.
#include <cstdio>
#include <cstdlib>
#include <random>

#include "quantized_product.h"

struct Hash {
  uint64_t value = 0;
  void add(int64_t number) { value = value * 1000003 + uint64_t(number); }
};

int64_t plain_sum(const Pair* row, const Pair* column, Index count) {
  int64_t sum = 0;
  for (Index i = 0; i < count; ++i)
    sum += int64_t(int16_t(row[i])) * int16_t(column[i]) + int64_t(row[i] >> 16) * (column[i] >> 16);
  return sum;
}

void require(bool holds, const char* what) {
  if (holds) return;
  std::printf("%s\n", what);
  std::exit(1);
}

// Of sizes from 2^-10 to 2^10. The first rows are the worst for overflow: all alike, alternating, and one lone number.
std::vector<float> rows_of(Index rows, Index depth, std::mt19937& bits) {
  std::vector<float> numbers(rows * depth);
  for (float& number : numbers) {
    const int digits = int(bits() % 2001) - 1000;
    number = std::ldexp(digits / 1024.0f, int(bits() % 21) - 10);
  }
  for (Index k = 0; k < depth; ++k) {
    numbers[k] = 4096;
    numbers[depth + k] = k % 2 ? -4096 : 4096;
    numbers[2 * depth + k] = k == 5 ? -4096 : 0;
  }
  return numbers;
}

template <bool VNNI> int32_t vector_sum(const Pair* row, const Pair* column, Index count) {
  Vector<int32_t> sums = {};
  for (Index i = 0; i < count; ++i) sums = add_pair_products<VNNI>(sums, all(row[i]), all(column[i]));
  return sums[count % LANES<int32_t>];
}

// Returns the largest sum's magnitude.
template <bool VNNI> int64_t check(Index rows, Index depth, Index columns, Hash& rounded, Hash& sums) {
  std::mt19937 bits(depth);
  const std::vector<float> x = rows_of(rows, depth, bits), weights = rows_of(columns, depth, bits);
  const Matrix<float> matrix = Matrix<float>::of_rows(weights.data(), columns, depth).transposed();
  const Rounding rounding(matrix);
  const Index runs = rounding.runs, pairs = rounding.pairs, pitch = runs * PAIRS_A_RUN;

  std::vector<Pair> of_columns(columns * pairs), of_rows(rows * pitch);
  for (Index column = 0; column < columns; ++column) rounding.round_column(matrix, column, &of_columns[column * pairs]);
  for (Index row = 0; row < rows; ++row) {
    std::vector<float> units(runs), reciprocals(runs);
    rounding.measure(&x[row * depth], units.data());
    Rounding::find_units(units.data(), reciprocals.data(), runs);
    rounding.round_row(&x[row * depth], reciprocals.data(), &of_rows[row * pitch]);
  }
  for (Pair pair : of_columns) rounded.add(pair);
  for (Pair pair : of_rows) rounded.add(pair);

  const Panels<Pair, SumOfPairs<VNNI>> panels(Matrix<Pair>::of_rows(of_columns.data(), columns, pairs).transposed());
  const std::vector<float> ones(whole_vectors<float>(columns), 1);
  int64_t largest = 0;
  for (Index run = 0; run < runs; ++run) {
    std::vector<float> only_this_run(runs), out(rows * columns);
    only_this_run[run] = 1;
    std::vector<Line<Pair>> lines;
    for (Index row = 0; row < rows; ++row)
      lines.push_back({&of_rows[row * pitch], nullptr, &out[row * columns], only_this_run.data(), ones.data()});
    panels.multiply({lines.data(), 1, false});  // one line has tiles of its own
    panels.multiply({lines.data() + 1, rows - 1, false});

    const Index first = run * PAIRS_A_RUN, count = std::min<Index>(PAIRS_A_RUN, pairs - first);
    for (Index at = 0; at < rows * columns; ++at) {
      const Pair *row = &of_rows[at / columns * pitch + first], *column = &of_columns[at % columns * pairs + first];
      const int64_t sum = plain_sum(row, column, count);
      require(vector_sum<VNNI>(row, column, count) == sum, "a vector's sum is wrong");
      require(out[at] == float(sum), "a tile's sum is wrong");
      sums.add(sum);
      largest = std::max(largest, std::abs(sum));
    }
  }
  return largest;
}

template <bool VNNI> void check_all() {
  Hash rounded, sums;
  int64_t largest = 0;
  for (Index depth : {32, 33, 64, 101, 256})
    largest = std::max(largest, check<VNNI>(3 + depth % 19, depth, 3 + depth * 7 % 150, rounded, sums));
  require(largest > 0.95 * INT32_MAX, "no sum came near to overflowing");
  std::printf("%s\n%llx %llx\n", INSTRUCTIONS, (unsigned long long)rounded.value, (unsigned long long)sums.value);
}

int main(int count, char**) {
  count > 1 ? check_all<MAY_HAVE_VNNI>() : check_all<false>();
}
