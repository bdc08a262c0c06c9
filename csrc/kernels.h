// The arguments of each kernel, and the function table that each instruction set fills.
//
// Layout     Arrays are contiguous and row-major. The caller has validated their shapes.
// Binding    `visit_fields` calls `visit(name, member)` for each member, so that Python and the
//            test runner fill a problem by name. The Triton launchers use the same names.
// Result     A kernel returns false if it detects a NaN or an infinity.
#pragma once

#include <cstdint>

namespace rvs {

using Size = std::int64_t;

#define RVS_FIELD(name) visit(#name, name)

// An energy head, and the points at which chains start or the loss is evaluated.
struct HeadProblem {
  Size states, point_count, dim, width, depth;
  const float* first;    // [width][dim]
  const float* hidden;   // [depth - 1][width out][width in]
  const float* readout;  // [width]
  const float* context;  // [states][depth][width]
  const float* points;   // [states][point_count][dim]

  void visit_fields(auto visit) {
    RVS_FIELD(states), RVS_FIELD(point_count), RVS_FIELD(dim), RVS_FIELD(width), RVS_FIELD(depth);
    RVS_FIELD(first), RVS_FIELD(hidden), RVS_FIELD(readout), RVS_FIELD(context), RVS_FIELD(points);
  }
};

struct LangevinProblem : HeadProblem {
  Size steps;
  const float* schedule;  // [steps][2]: step size, noise
  const std::int64_t* seed;
  const float *tilt, *lower, *upper;  // [states][dim]
  const std::uint8_t* held;           // [states][point_count][dim], or null
  double clip;
  bool shared_noise;
  bool incremental;  // only at depth 2
  bool fixed_point;  // whether the incremental form may compute gradients in int16
  float* samples;    // [states][point_count][dim]
  float* energies;   // [states][point_count]

  void visit_fields(auto visit) {
    HeadProblem::visit_fields(visit);
    RVS_FIELD(steps), RVS_FIELD(schedule), RVS_FIELD(seed), RVS_FIELD(tilt), RVS_FIELD(lower);
    RVS_FIELD(upper), RVS_FIELD(held), RVS_FIELD(clip), RVS_FIELD(shared_noise);
    RVS_FIELD(incremental), RVS_FIELD(fixed_point), RVS_FIELD(samples), RVS_FIELD(energies);
  }
};

// Each state's first point is its positive.
struct InfonceProblem : HeadProblem {
  bool with_gradients;
  float *loss, *first_gradient, *hidden_gradient, *readout_gradient, *context_gradient;

  void visit_fields(auto visit) {
    HeadProblem::visit_fields(visit);
    RVS_FIELD(with_gradients), RVS_FIELD(loss), RVS_FIELD(first_gradient);
    RVS_FIELD(hidden_gradient), RVS_FIELD(readout_gradient), RVS_FIELD(context_gradient);
  }
};

// out = a·b + bias, then a ReLU if `relu`, then zero wherever `mask` is not positive.
struct MatmulProblem {
  Size rows, depth, columns;
  const float* a;  // [rows][depth], or its transpose
  const float* b;  // [depth][columns], or its transpose
  bool transpose_a, transpose_b, relu;
  bool check_finite;  // whether to test `out` for NaNs and infinities
  const float* bias;  // [columns], or null
  const float* mask;  // [rows][columns], or null
  float* out;         // [rows][columns]
  float* b_sums;      // [columns]: the sum of b's rows, or null

  void visit_fields(auto visit) {
    RVS_FIELD(rows), RVS_FIELD(depth), RVS_FIELD(columns), RVS_FIELD(a), RVS_FIELD(b);
    RVS_FIELD(transpose_a), RVS_FIELD(transpose_b), RVS_FIELD(relu), RVS_FIELD(bias);
    RVS_FIELD(check_finite), RVS_FIELD(mask), RVS_FIELD(out), RVS_FIELD(b_sums);
  }
};

struct MixtureProblem {
  Size rows, components, dim;
  float min_std, mean_gradient_scale, std_gradient_scale;
  const float* parameters;  // [rows][components × (1 + 2 × dim)]
  const float* points;      // [rows][dim]
  float* log_likelihoods;   // [rows]
  float* gradients;         // like `parameters`

  void visit_fields(auto visit) {
    RVS_FIELD(rows), RVS_FIELD(components), RVS_FIELD(dim), RVS_FIELD(min_std);
    RVS_FIELD(mean_gradient_scale), RVS_FIELD(std_gradient_scale), RVS_FIELD(parameters);
    RVS_FIELD(points), RVS_FIELD(log_likelihoods), RVS_FIELD(gradients);
  }
};

// Outputs are [rows], or null if not requested. `gradients` is [rows][bins].
struct HistogramProblem {
  Size rows, bins;
  float tilt, level, min_probability;
  const float* logits;  // [rows][bins]
  const float* values;  // [bins]
  const float* labels;  // [rows], or null; required for `log_likelihoods` and `gradients`
  float *log_likelihoods, *gradients;
  float *means, *second_moments;     // both or neither
  float *log_mean_exps, *quantiles;  // at most one

  void visit_fields(auto visit) {
    RVS_FIELD(rows), RVS_FIELD(bins), RVS_FIELD(tilt), RVS_FIELD(level), RVS_FIELD(logits);
    RVS_FIELD(values), RVS_FIELD(labels), RVS_FIELD(log_likelihoods), RVS_FIELD(gradients);
    RVS_FIELD(means), RVS_FIELD(second_moments), RVS_FIELD(log_mean_exps), RVS_FIELD(quantiles);
    RVS_FIELD(min_probability);
  }
};

struct MixtureModeProblem {
  Size rows, components, dim;
  float min_std, max_distance;
  const float* parameters;  // [rows][components * (1 + 2 * dim)]
  float* centers;           // [rows][dim]
  float* log_weights;       // [rows][components]

  void visit_fields(auto visit) {
    RVS_FIELD(rows), RVS_FIELD(components), RVS_FIELD(dim), RVS_FIELD(min_std);
    RVS_FIELD(max_distance), RVS_FIELD(parameters), RVS_FIELD(centers), RVS_FIELD(log_weights);
  }
};

struct MeanShiftProblem {
  Size rows, point_count, dim, iterations;
  float radius;
  const float* centers;      // [rows][dim]
  const float* points;       // [rows][point_count][dim]
  const float* log_weights;  // [rows][point_count], or null
  float* modes;              // [rows][dim]

  void visit_fields(auto visit) {
    RVS_FIELD(rows), RVS_FIELD(point_count), RVS_FIELD(dim), RVS_FIELD(iterations);
    RVS_FIELD(radius), RVS_FIELD(centers), RVS_FIELD(points), RVS_FIELD(log_weights);
    RVS_FIELD(modes);
  }
};

// *squared_norm += Σ values²
struct SumSquaresProblem {
  Size size;
  const float* values;
  float* squared_norm;

  void visit_fields(auto visit) { RVS_FIELD(size), RVS_FIELD(values), RVS_FIELD(squared_norm); }
};

struct AdamProblem {
  Size size;
  double beta1, beta2, epsilon, max_norm;
  const float *squared_norm, *learning_rate;  // scalars; the norm is over all gradients
  const float* gradient;
  float *parameter, *exp_avg, *exp_avg_sq;
  float* step;  // scalar: the number of completed steps

  void visit_fields(auto visit) {
    RVS_FIELD(size), RVS_FIELD(beta1), RVS_FIELD(beta2), RVS_FIELD(epsilon);
    RVS_FIELD(max_norm), RVS_FIELD(squared_norm), RVS_FIELD(learning_rate), RVS_FIELD(gradient);
    RVS_FIELD(parameter), RVS_FIELD(exp_avg), RVS_FIELD(exp_avg_sq), RVS_FIELD(step);
  }
};

#undef RVS_FIELD

struct KernelTable {
  const char* name;
  bool (*langevin)(const LangevinProblem&, int threads);
  bool (*infonce)(const InfonceProblem&, int threads);
  bool (*matmul)(const MatmulProblem&, int threads);
  bool (*mixture)(const MixtureProblem&, int threads);
  bool (*mixture_mode)(const MixtureModeProblem&, int threads);
  bool (*histogram)(const HistogramProblem&, int threads);
  bool (*mean_shift)(const MeanShiftProblem&, int threads);
  bool (*sum_squares)(const SumSquaresProblem&, int threads);
  bool (*adam)(const AdamProblem&, int threads);
};

}  // namespace rvs
