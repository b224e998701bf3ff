// A minimum cut of a directed graph, by Dinic's algorithm.

#ifndef INGOT_PASSES_AUTODIFF_MINCUT_H
#define INGOT_PASSES_AUTODIFF_MINCUT_H

#include <cstddef>
#include <cstdint>
#include <vector>

namespace ingot::autodiff {

class MinCut {
public:
  static constexpr size_t kSource = 0, kSink = 1;
  /// Every path from the source to the sink must have a smaller edge.
  static constexpr int64_t kUncuttable = int64_t(1) << 62;

  size_t addNode();
  void addEdge(size_t from, size_t to, int64_t capacity);

  /// For each node, whether it is on the sink's side of the minimum cut that is nearest the sink.
  std::vector<bool> solve();

private:
  /// Edge `i ^ 1` is the reverse of edge `i`.
  struct Edge {
    size_t to;
    int64_t spare;
  };

  bool measureDistances();
  /// Fills one shortest path to the sink, or returns false if none is left.
  bool augment();

  std::vector<Edge> edges;
  std::vector<std::vector<size_t>> leaving{2};
  std::vector<int> distances; ///< To the sink, along edges with capacity to spare; or -1
  std::vector<size_t> tried;  ///< How many of each node's edges are of no more use in this phase
};

} // namespace ingot::autodiff

#endif
