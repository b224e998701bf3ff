// Recurrent cells, and layers of them unrolled over time.

#include "Formulas.h"
#include "Lowering.h"
#include "Random.h"

namespace ingot::decompose {
namespace {

/// Takes the projections of the input and of the hidden state, and gives the next state: the hidden
/// one and, for an LSTM, the cell's.
using Cell = Tensors (*)(Tensor input, Tensor hidden, const Tensors &state);

Tensor gate(Tensor gates, int index, int count) {
  Expr width = floorDiv(gates.size(-1), count);
  expectEqual(width * count, gates.size(-1), gates.shape());
  return gates.slice(-1, index * width, width);
}

Tensors tanhCell(Tensor input, Tensor hidden, const Tensors &) { return {tanh(input + hidden)}; }
Tensors reluCell(Tensor input, Tensor hidden, const Tensors &) { return {relu(input + hidden)}; }

Tensors gruCell(Tensor input, Tensor hidden, const Tensors &state) {
  Tensor reset = sigmoid(gate(input + hidden, 0, 3)), update = sigmoid(gate(input + hidden, 1, 3));
  Tensor candidate = tanh(gate(input, 2, 3) + reset * gate(hidden, 2, 3));
  return {(widen(state[0]) - candidate) * update + candidate};
}

Tensors lstmCell(Tensor input, Tensor hidden, const Tensors &state) {
  auto part = [gates = input + hidden](int index) { return gate(gates, index, 4); };
  Tensor memory = sigmoid(part(1)) * widen(state[1]) + sigmoid(part(0)) * tanh(part(2));
  return {sigmoid(part(3)) * tanh(memory), memory};
}

/// The weights of one direction of one layer. The last three may be null.
struct Layer {
  Tensors step(Cell cell, Tensor projected, const Tensors &state) const {
    Tensors next = cell(widen(projected), widen(linear(state[0], hiddenWeight, hiddenBias)), state);
    for (Tensor &part : next)
      part = part.to(projected.dtype());
    if (projection)
      next[0] = linear(next[0], projection, {});
    return next;
  }

  /// Gives the hidden state at each time, and leaves the last state in `state`.
  Tensor run(Cell cell, Tensor sequence, int64_t length, bool backward, Tensors &state) const {
    Tensor projected = linear(sequence, inputWeight, inputBias);
    Tensors outputs(length);
    for (int64_t count = 0; count < length; ++count) {
      int64_t time = backward ? length - 1 - count : count;
      state = step(cell, projected.select(0, time), state);
      outputs[time] = state[0];
    }
    return stack(outputs, 0);
  }

  Tensor inputWeight, hiddenWeight, inputBias, hiddenBias, projection;
};

bool hasState(Call &c, Cell cell) {
  return expect(c.tensors("hx").size() == (cell == lstmCell ? 2 : 1), "one state for each result");
}

template <Cell cell>
Tensors oneStep(Call &c) {
  if (!c.requireFloatResult() || !hasState(c, cell))
    return {};
  Layer layer{c.tensor("w_ih"), c.tensor("w_hh"), c.tensor("b_ih"), c.tensor("b_hh")};
  return layer.step(cell, linear(c.tensor(0), layer.inputWeight, layer.inputBias), c.tensors("hx"));
}

template <Cell cell>
Tensors layers(Call &c) {
  if (!c.requireFloatResult() || !hasState(c, cell))
    return {};
  auto timeFirst = [&](Tensor x) { return c.flag("batch_first") ? x.transpose(0, 1) : x; };
  Tensor sequence = timeFirst(c.tensor(0));
  std::optional<int64_t> length = sequence.size(0).constant();
  if (!length)
    return {c.refuse("with a dynamic sequence length")};
  int64_t directions = 1 + c.flag("bidirectional"), count = c.integer("num_layers") * directions;

  Tensors weights = c.tensors("params"), initial = c.tensors("hx"), outputs;
  llvm::SmallVector<Tensors, 2> finals(initial.size());
  size_t each = weights.size() / count, plain = c.flag("has_biases") ? 4 : 2;
  if (!expect(each * count == weights.size() && (each == plain || each == plain + 1),
              "the weights of each layer and direction") ||
      !expect(*length > 0, "a sequence of at least one step") || !c.mayUnroll(*length) ||
      !c.mayUnroll(*length * count))
    return {};
  for (int64_t index = 0; index < count; ++index) {
    const Tensor *own = &weights[index * each];
    Layer layer{own[0], own[1], each >= 4 ? own[2] : Tensor(), each >= 4 ? own[3] : Tensor(),
                each % 2 ? own[each - 1] : Tensor()};
    if (!expect(own[0].rank() == 2 && own[1].rank() == 2 &&
                    (!layer.projection || layer.projection.rank() == 2),
                "its weights to be matrices"))
      return {};
    Tensors state = llvm::map_to_vector<4>(initial, [&](Tensor x) { return x.select(0, index); });
    outputs.push_back(layer.run(cell, sequence, *length, index % directions, state));
    for (auto [parts, part] : llvm::zip(finals, state))
      parts.push_back(part);
    if (std::ssize(outputs) < directions)
      continue;
    sequence = concat(std::exchange(outputs, {}), -1);
    if (c.flag("train") && c.real("dropout") > 0 && index + 1 < count)
      sequence = dropout(sequence, c.real("dropout")).to(sequence.dtype());
  }
  Tensors results{timeFirst(sequence)};
  for (const Tensors &parts : finals)
    results.push_back(stack(parts, 0));
  return results;
}

const Lowering kLowerings[] = {
    {"rnn_tanh_cell", oneStep<tanhCell>}, {"rnn_relu_cell", oneStep<reluCell>},
    {"gru_cell", oneStep<gruCell>},       {"lstm_cell", oneStep<lstmCell>},
    {"rnn_tanh.input", layers<tanhCell>}, {"rnn_relu.input", layers<reluCell>},
    {"gru.input", layers<gruCell>},       {"lstm.input", layers<lstmCell>},
};

} // namespace

Lowerings recurrentLowerings() { return kLowerings; }

} // namespace ingot::decompose
