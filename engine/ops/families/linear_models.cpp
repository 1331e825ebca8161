// The linear models and support vector machines of ai.onnx.ml. They compute in float32.
#include <algorithm>
#include <numeric>

#include "engine/check.hpp"
#include "engine/ops/exponential.hpp"
#include "engine/ops/feature_products.hpp"
#include "engine/ops/features.hpp"
#include "engine/ops/operator.hpp"
#include "engine/tensor/cast.hpp"
#include "engine/threads/parallel.hpp"

namespace actorflow {
namespace {

using Floats = std::vector<float>;

// Checks that an attribute has `count` rows of as many values as the input has features.
void check_matrix(const Site& site, std::string_view name, int64_t count) {
  row_count(site);
  const int64_t size = table_size(site.attributes(), {name});
  check(count > 0 && size > 0 && size % count == 0 && may_equal(site.dims(0).back(), size / count),
        "its {} {} are not {} rows with one for each feature", size, name, count);
}

// Calls `body(features, first, count)` for runs of the rows of input 0.
template <class Body>
void for_rows(const Call& call, double row_ns, const Body& body) {
  const Tensor input = cast(call.input(0), DType::float32);
  const int64_t depth = input.shape().back();
  parallel_for(input.count() / depth, row_ns, [&](int64_t begin, int64_t end) {
    body(input.data<float>() + begin * depth, begin, end - begin);
  });
}

std::span<float> score_rows(const Tensor& scores, int64_t first, int64_t count) {
  const int64_t width = scores.shape()[1];
  return scores.values<float>().subspan(first * width, count * width);
}

Tensor class_scores(const Call& call, int64_t width) {
  return call.has_output(1) ? call.output(1) : Tensor(DType::float32, {call.output(0).count(), width});
}

struct LinearModel {
  Floats weights, biases;

  int64_t outputs() const { return std::ssize(biases); }
  double row_ns() const { return 10.0 * outputs() + 0.05 * std::ssize(weights); }
  void score(const float* rows, int64_t count, float* scores) const {
    linear_scores(scores, rows, count, std::ssize(weights) / outputs(), weights, biases);
  }
};

LinearModel linear_model(const Attributes& attributes, int64_t outputs) {
  Floats biases = float_table(attributes, "intercepts");
  check(biases.empty() || std::ssize(biases) == outputs, "it has {} intercepts for {} scores", biases.size(),
        outputs);
  biases.resize(outputs);
  return {float_table(attributes, "coefficients"), std::move(biases)};
}

Compute linear_regressor(LinearModel model, PostTransform transform) {
  return [model = std::make_shared<const LinearModel>(std::move(model)), transform](const Call& call) {
    for_rows(call, model->row_ns(), [&](const float* rows, int64_t first, int64_t count) {
      const std::span scores = score_rows(call.output(), first, count);
      model->score(rows, count, scores.data());
      transform_scores(scores, model->outputs(), transform);
    });
  };
}

Compute linear_classifier(LinearModel model, const Attributes& attributes) {
  return [model = std::make_shared<const LinearModel>(std::move(model)), labels = Labels(attributes),
          classes = class_count(attributes), transform = post_transform(attributes)](const Call& call) {
    const Tensor all = class_scores(call, classes);
    for_rows(call, model->row_ns(), [&](const float* rows, int64_t first, int64_t count) {
      const std::span scores = score_rows(all, first, count);
      model->score(rows, count, scores.data());
      // From the last row, since two classes that share a score take twice its room.
      for (int64_t row = count; row-- > 0;) {
        float* own = &scores[row * classes];
        if (model->outputs() == classes) {
          labels.write(call, first + row, std::max_element(own, own + classes) - own);
          continue;
        }
        own[1] = scores[row];
        own[0] = transform == PostTransform::logistic ? -own[1] : 1 - own[1];
        labels.write(call, first + row, own[1] > 0 ? 1 : 0);
      }
      transform_scores(scores, classes, transform);
    });
  };
}

void regressor_shapes(Site& site) {
  const int64_t targets = site.attributes().integer("targets", 1);
  check_matrix(site, "coefficients", targets);
  site.set_dims(0, {row_count(site), targets});
}

Compute prepare_regressor(const Operands& node) {
  const Attributes& attributes = node.attributes();
  const int64_t targets = attributes.integer("targets", 1);
  check(targets > 0 && targets <= table_size(attributes, {"coefficients"}), "it has {} targets", targets);
  return linear_regressor(linear_model(attributes, targets), post_transform(attributes));
}

// Two classes may share one score.
int64_t classifier_outputs(const Attributes& attributes) {
  const int64_t classes = class_count(attributes);
  return classes == 2 && table_size(attributes, {"intercepts"}) == 1 ? 1 : classes;
}

void classifier_shapes(Site& site) {
  check_matrix(site, "coefficients", classifier_outputs(site.attributes()));
  set_classifier_dims(site, class_count(site.attributes()));
}

Compute prepare_classifier(const Operands& node) {
  return linear_classifier(linear_model(node.attributes(), classifier_outputs(node.attributes())),
                           node.attributes());
}

SupportVectors support_vectors(const Attributes& attributes, int64_t count) {
  const Floats given = attributes.has("kernel_params") ? float_table(attributes, "kernel_params") : Floats(3);
  check(given.size() == 3, "kernel_params must be gamma, coef0 and degree");
  const size_t function = attributes.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  check(count <= table_size(attributes, {"support_vectors"}), "it has fewer than {} support vectors", count);
  return {float_table(attributes, "support_vectors"),
          count,
          {static_cast<SupportVectors::Function>(function), given[0], given[1], given[2]}};
}

double comparison_ns(const Attributes& attributes) {
  return 20 + 0.05 * table_size(attributes, {"support_vectors"});
}

// A machine with no support vectors is linear, with one intercept for all its scores.
LinearModel linear_machine(const Attributes& attributes, int64_t outputs) {
  const Floats rho = float_table(attributes, "rho");
  check(!rho.empty(), "it has no rho");
  return {float_table(attributes, "coefficients"), Floats(outputs, rho[0])};
}

void svr_shapes(Site& site) {
  const int64_t count = site.attributes().integer("n_supports", 0);
  check_matrix(site, count == 0 ? "coefficients" : "support_vectors", count == 0 ? 1 : count);
  site.set_dims(0, {row_count(site), 1});
}

Compute prepare_svr(const Operands& node) {
  const Attributes& attributes = node.attributes();
  const int64_t count = attributes.integer("n_supports", 0);
  const auto model = std::make_shared<const LinearModel>(linear_machine(attributes, 1));
  check(count == 0 || count == std::ssize(model->weights), "it needs a coefficient for each support vector");
  const auto vectors =
      count == 0 ? nullptr : std::make_shared<const SupportVectors>(support_vectors(attributes, count));
  return
      [=, row_ns = model->row_ns() + comparison_ns(attributes), is_one_class = attributes.flag("one_class"),
       transform = post_transform(attributes)](const Call& call) {
        const int64_t depth = call.input(0).shape().back();
        for_rows(call, row_ns, [&](const float* rows, int64_t first, int64_t length) {
          const std::span scores = score_rows(call.output(), first, length);
          Floats similarities(count);
          for (float& score : scores) {
            if (vectors) vectors->compare(rows, similarities.data());
            model->score(vectors ? similarities.data() : rows, 1, &score);
            if (is_one_class) score = score > 0 ? 1 : -1;
            rows += depth;
          }
          transform_scores(scores, 1, transform);
        });
      };
}

// Where each class's support vectors start, and where the last one's end.
Integers class_starts(const Attributes& attributes) {
  Integers starts{0};
  for (int64_t count : attributes.integers("vectors_per_class", Integers{})) {
    check(count >= 0 && count <= INT32_MAX, "a class has {} support vectors", count);
    starts.push_back(starts.back() + count);
  }
  return starts;
}

// With no probabilities, there is a score for each pair of classes, and two for the only pair.
int64_t svc_scores(const Attributes& attributes) {
  const int64_t classes = class_count(attributes);
  return classes == 2 || table_size(attributes, {"prob_a"}) != 0 ? classes : classes * (classes - 1) / 2;
}

void svc_shapes(Site& site) {
  const int64_t vectors = class_starts(site.attributes()).back(), classes = class_count(site.attributes());
  check_matrix(site, vectors == 0 ? "coefficients" : "support_vectors", vectors == 0 ? classes : vectors);
  set_classifier_dims(site, vectors == 0 ? classes : svc_scores(site.attributes()));
}

// The probabilities of the classes from those of each pair, by the second method of Wu, Lin and Weng. It
// stops as early as LIBSVM does, since that shows in the result. `wins[i][j]` is the chance that i beats j.
void couple_pairs(const Floats& wins, std::span<float> p, Floats& q, Floats& qp) {
  const size_t k = p.size();
  for (size_t i = 0; i < k; ++i) {
    p[i] = 1.F / k;
    float diagonal = 0;
    for (size_t j = 0; j < k; ++j) {
      diagonal += wins[j * k + i] * wins[j * k + i];
      q[i * k + j] = -wins[j * k + i] * wins[i * k + j];
    }
    q[i * k + i] = diagonal;
  }
  constexpr int max_rounds = 100;
  const float tolerance = 0.005F / k;
  for (int round = 0; round < max_rounds; ++round) {
    for (size_t i = 0; i < k; ++i) qp[i] = std::inner_product(p.begin(), p.end(), &q[i * k], 0.F);
    float pqp = std::inner_product(p.begin(), p.end(), qp.begin(), 0.F);
    if (std::ranges::all_of(qp, [&](float each) { return std::abs(each - pqp) < tolerance; })) return;
    for (size_t i = 0; i < k; ++i) {
      const float step = (pqp - qp[i]) / q[i * k + i], total = 1 + step;
      p[i] += step;
      pqp = (pqp + step * (step * q[i * k + i] + 2 * qp[i])) / total / total;
      for (size_t j = 0; j < k; ++j) {
        qp[j] = (qp[j] + step * q[i * k + j]) / total;
        p[j] /= total;
      }
    }
  }
}

// Each pair of classes has a machine, which votes for one of the two.
class PairwiseMachines {
 public:
  explicit PairwiseMachines(const Attributes& attributes)
      : starts_(class_starts(attributes)),
        vectors_(support_vectors(attributes, starts_.back())),
        labels_(attributes),
        classes_(class_count(attributes)),
        width_(svc_scores(attributes)),
        coefficients_(float_table(attributes, "coefficients")),
        rho_(float_table(attributes, "rho")),
        slopes_(float_table(attributes, "prob_a")),
        offsets_(float_table(attributes, "prob_b")),
        transform_(post_transform(attributes)),
        row_ns_(comparison_ns(attributes) + 20.0 * std::ssize(rho_)) {
    const size_t pairs = classes_ * (classes_ - 1) / 2;
    check(classes_ >= 2 && std::ssize(starts_) == classes_ + 1,
          "vectors_per_class must list its two or more classes");
    check(std::ssize(coefficients_) == (classes_ - 1) * starts_.back(),
          "each support vector needs a coefficient for each other class");
    check(rho_.size() == pairs && slopes_.size() == offsets_.size() &&
              (slopes_.empty() || slopes_.size() == pairs),
          "rho, and any prob_a and prob_b, need a value for each of the {} pairs of classes", pairs);
  }

  void classify(const Call& call) const {
    const Tensor all = class_scores(call, width_);
    const int64_t depth = call.input(0).shape().back(), square = slopes_.empty() ? 0 : classes_ * classes_;
    for_rows(call, row_ns_, [&](const float* rows, int64_t first, int64_t count) {
      Floats similarities(starts_.back()), margins(rho_.size()), wins(square), q(square), qp(classes_);
      Integers votes(classes_);
      for (int64_t row = 0; row < count; ++row) {
        vectors_.compare(rows + row * depth, similarities.data());
        vote(similarities, margins, votes);
        labels_.write(call, first + row, std::ranges::max_element(votes) - votes.begin());
        const std::span scores = score_rows(all, first + row, 1);
        if (!slopes_.empty()) {
          calibrate(margins, wins);
          couple_pairs(wins, scores, q, qp);
        } else if (classes_ == 2) {
          scores[0] = -margins[0];
          scores[1] = margins[0];
        } else {
          std::ranges::copy(margins, scores.begin());
        }
      }
      transform_scores(score_rows(all, first, count), width_, transform_);
    });
  }

 private:
  // A class's vectors have a row of coefficients for each of the other classes.
  float share(const Floats& similarities, int64_t own, int64_t other) const {
    const float* row = coefficients_.data() + (other > own ? other - 1 : other) * starts_.back();
    return dot_product(row + starts_[own], similarities.data() + starts_[own],
                       starts_[own + 1] - starts_[own]);
  }

  void vote(const Floats& similarities, Floats& margins, Integers& votes) const {
    std::ranges::fill(votes, 0);
    for (int64_t i = 0, pair = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j, ++pair) {
        margins[pair] = share(similarities, i, j) + share(similarities, j, i) + rho_[pair];
        ++votes[margins[pair] > 0 ? i : j];
      }
    }
  }

  // Platt's scaling.
  void calibrate(const Floats& margins, Floats& wins) const {
    constexpr float least = 1e-7F;
    for (int64_t i = 0, pair = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j, ++pair) {
        const float chance = exponential::sigmoid(-(margins[pair] * slopes_[pair] + offsets_[pair]));
        wins[i * classes_ + j] = std::clamp(chance, least, 1 - least);
        wins[j * classes_ + i] = 1 - wins[i * classes_ + j];
      }
    }
  }

  Integers starts_;
  SupportVectors vectors_;
  Labels labels_;
  int64_t classes_, width_;
  Floats coefficients_, rho_, slopes_, offsets_;
  PostTransform transform_;
  double row_ns_;
};

Compute prepare_svc(const Operands& node) {
  const Attributes& attributes = node.attributes();
  if (class_starts(attributes).back() == 0)
    return linear_classifier(linear_machine(attributes, class_count(attributes)), attributes);
  return [machines = std::make_shared<const PairwiseMachines>(attributes)](const Call& call) {
    machines->classify(call);
  };
}

const OperatorFamily family{"Classical models",
                            {
                                {.name = "ai.onnx.ml::LinearRegressor",
                                 .dtypes = feature_dtypes,
                                 .types = rules::yields(DType::float32),
                                 .shapes = regressor_shapes,
                                 .prepare = prepare_regressor},
                                {.name = "ai.onnx.ml::LinearClassifier",
                                 .outputs = {1, 2},
                                 .dtypes = feature_dtypes,
                                 .types = classifier_types,
                                 .shapes = classifier_shapes,
                                 .prepare = prepare_classifier},
                                {.name = "ai.onnx.ml::SVMRegressor",
                                 .dtypes = feature_dtypes,
                                 .types = rules::yields(DType::float32),
                                 .shapes = svr_shapes,
                                 .prepare = prepare_svr},
                                {.name = "ai.onnx.ml::SVMClassifier",
                                 .outputs = {1, 2},
                                 .dtypes = feature_dtypes,
                                 .types = classifier_types,
                                 .shapes = svc_shapes,
                                 .prepare = prepare_svc},
                            }};

}  // namespace
}  // namespace actorflow
