// A stretch of an ending, as far as counting its tokens needs it.
//
// Tokens such as `","` run across the joints of JSON, so short stretches are kept as text and cut
// into tokens together. A long one keeps only its two ends as text, and a count for what lies
// between. Cutting a text in parts never takes fewer tokens than cutting it whole, so the count of
// a piece can always be met.
#pragma once

#include "tokens/spelling.hpp"

namespace constrain {

struct Piece {
  std::string head, tail;
  int64_t between = 0;
  bool is_whole = true;  // Whether the head is all of it.

  // A piece that is written out stays whole. It fails instead if it has more than `most_bytes`.
  bool is_written_out = false;
  int64_t most_bytes = 0;

  static Piece written_out(int64_t most_bytes) {
    Piece piece;
    piece.is_written_out = true, piece.most_bytes = most_bytes;
    return piece;
  }
  // An empty one for one of so many equal parts of this.
  Piece part(int64_t parts = 1) const {
    return is_written_out ? written_out(most_bytes / parts) : Piece();
  }
  bool has_failed() const { return between == kUnbounded; }
};

class Counter {
 public:
  Counter(const TokenIndex& index, const Speller& speller, bool counts_bytes)
      : speller_(speller), counts_bytes_(counts_bytes), heads_(index), tails_(index) {}

  int64_t count(std::string_view text) { return count(text, heads_); }
  int64_t count(const Piece& piece) {
    return plus(plus(count(piece.head, heads_), piece.between), count(piece.tail, tails_));
  }

  // Each of these cuts only where the addition begins or ends, if at all.
  void add(Piece& piece, std::string_view text) {
    if (piece.is_written_out) {
      if (static_cast<int64_t>(piece.head.size() + text.size()) > piece.most_bytes)
        skip(piece, kUnbounded);
      if (!piece.has_failed()) piece.head += text;
    } else if (text.size() > kLongestText) {
      skip(piece, count(text));
    } else {
      if (open_end(piece).size() + text.size() > kLongestText) skip(piece, 0);
      open_end(piece) += text;
    }
  }
  void add(Piece& piece, const Piece& other) {
    add(piece, other.head);
    if (other.is_whole) return;
    skip(piece, other.between);
    piece.tail = other.tail;
  }
  // Adds a stretch that is known only by its count.
  void skip(Piece& piece, int64_t tokens) {
    piece.between = plus(plus(piece.between, count(piece.tail, tails_)), tokens);
    piece.tail.clear();
    piece.is_whole = false;
  }

 private:
  // Longer than most endings, and quick to cut.
  static constexpr size_t kLongestText = 128;

  static std::string& open_end(Piece& piece) { return piece.is_whole ? piece.head : piece.tail; }
  int64_t count(std::string_view text, Splitter& splitter) const {
    if (text.empty() || counts_bytes_) return text.size();
    return speller_.count(text, splitter);
  }

  const Speller& speller_;
  const bool counts_bytes_;
  Splitter heads_, tails_;  // Each is quick for a text that ends as its last one did.
};

}  // namespace constrain
