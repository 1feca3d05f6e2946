#include "tokens/splitter.hpp"

namespace constrain {
namespace {

constexpr Token kSomeMarker = UINT32_MAX;

}  // namespace

int64_t Splitter::count(std::string_view text, const std::vector<bool>& gaps, bool first) {
  size_t shared = 0;
  if (gaps.empty()) {
    shared = std::mismatch(text.rbegin(), text.rend(), text_.rbegin(), text_.rend()).first -
             text.rbegin();
  }
  text_ = text;
  cuts_.resize(shared + 1);
  const auto gap = [&](size_t rest) { return !gaps.empty() && gaps[text.size() - rest]; };
  for (size_t rest = shared + 1; rest <= text.size(); ++rest) {
    cuts_.push_back(best_cut(index_.trie(), rest, gap(rest)));
  }
  start_ = first && index_.first_differs() && !text.empty()
               ? best_cut(index_.trie(true), text.size(), gap(text.size()))
               : cuts_.back();
  return start_.count;
}

Splitter::Cut Splitter::best_cut(const Trie& trie, size_t rest, bool gap) const {
  if (text_[text_.size() - rest] == kMarkerPlace) {
    return {plus(cuts_[rest - 1].count, 1), kSomeMarker, rest - 1};
  }
  Cut best{kUnbounded, 0, 0};
  const auto follow = [&](uint32_t node) {
    for (size_t left = rest;; --left) {
      if (trie.ends_token(node) && left < cuts_.size() && cuts_[left].count + 1 <= best.count) {
        best = {cuts_[left].count + 1, trie.token(trie[node].begin), left};
      }
      if (left == 0 || (node = trie.child(node, text_[text_.size() - left])) == Trie::kNone) break;
    }
  };
  const uint32_t space = gap ? trie.child(Trie::kRoot, ' ') : Trie::kNone;
  // A lone space would leave the same bytes to write, and no gap for the next token.
  if (space != Trie::kNone && !trie.ends_token(space)) follow(space);
  follow(Trie::kRoot);
  return best;
}

std::vector<Token> Splitter::tokens(const std::vector<Token>& markers) const {
  std::vector<Token> tokens;
  size_t used = 0;
  for (Cut cut = start_; cut.count > 0; cut = cuts_[cut.rest]) {
    tokens.push_back(cut.token == kSomeMarker ? markers.at(used++) : cut.token);
  }
  return tokens;
}

}  // namespace constrain
