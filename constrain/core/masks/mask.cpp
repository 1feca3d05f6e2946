#include "masks/mask.hpp"

namespace constrain {
namespace {

// A patch is as large as two words, so this many take a quarter of the room of a whole mask.
size_t most_patches(size_t words) { return words / 8 + 16; }

// A bit for each of 64 words. It is written so that the compiler can use vector instructions.
uint64_t differing_words(const uint32_t* left, const uint32_t* right) {
  uint8_t differs[64];
  for (size_t word = 0; word < 64; ++word) differs[word] = left[word] != right[word];
  uint64_t bits = 0;
  for (size_t first = 0; first < 64; first += 8) {
    uint64_t eight = 0;
    for (size_t word = 0; word < 8; ++word) eight |= uint64_t{differs[first + word]} << 8 * word;
    // The product gathers the lowest bit of each byte in the highest byte.
    bits |= (eight * 0x0102040810204080) >> 56 << first;
  }
  return bits;
}

}  // namespace

void Mask::write(uint32_t* words, size_t count) const {
  if (base) {
    std::memcpy(words, base->data(), count * sizeof(uint32_t));
  } else {
    std::memset(words, 0, count * sizeof(uint32_t));
  }
  for (const Patch patch : patches) words[patch.word] = patch.value;
}

MaskWriter::MaskWriter(uint32_t* words, size_t count) : words_(words), count_(count) {
  touched_.assign((count + 63) / 64, 0);
}

// The words are first written when it is known whether a shared set can be copied instead of zeros.
void MaskWriter::begin(const std::shared_ptr<const Bits>& base) {
  has_begun_ = true;
  base_ = base;
  Mask{base, {}, {}}.write(words_, count_);
}

void MaskWriter::begin_with(const Mask& mask) {
  begin(mask.base);
  for (const Mask::Patch patch : mask.patches)
    touch(32 * patch.word), words_[patch.word] = patch.value;
}

void MaskWriter::add(const TokenSet& tokens) {
  if (tokens.dense && has_begun_ && tokens.dense != base_) {
    // Without a base, all that was set so far has been touched. With one, any word may differ.
    if (base_) touched_.assign(touched_.size(), UINT64_MAX);
    if (!base_) base_ = tokens.dense;
  }
  if (tokens.dense && has_begun_) unite(words_, *tokens.dense);
  if (tokens.dense) start_from(tokens.dense);
  for (const Token token : tokens.sparse) allow(token);
}

void MaskWriter::set(const Trie& trie, uint32_t begin, uint32_t end) {
  for (uint32_t place = begin; place < end; ++place) allow(trie.token(place));
}

void MaskWriter::clear(const Trie& trie, uint32_t begin, uint32_t end) {
  for (uint32_t place = begin; has_begun_ && place < end; ++place) {
    touch(trie.token(place));
    clear_bit(words_, trie.token(place));
  }
}

bool MaskWriter::is_empty() const {
  return std::all_of(words_, words_ + count_, [](uint32_t word) { return word == 0; });
}

bool MaskWriter::is_near(const Bits* base) const {
  // Counting in blocks lets the compiler use vector instructions, and a far base fail early.
  constexpr size_t kBlock = 256;
  size_t differing = 0;
  for (size_t start = 0; start < count_ && differing <= most_patches(count_); start += kBlock) {
    const size_t end = std::min(start + kBlock, count_);
    uint32_t found = 0;
    if (base) {
      for (size_t word = start; word < end; ++word) found += words_[word] != (*base)[word];
    } else {
      for (size_t word = start; word < end; ++word) found += words_[word] != 0;
    }
    differing += found;
  }
  return differing <= most_patches(count_);
}

bool MaskWriter::is_near_base() const {
  size_t touched = 0;
  for (const uint64_t block : touched_) touched += block ? std::bitset<64>(block).count() : 0;
  return touched <= most_patches(count_) || is_near(base_.get());
}

std::shared_ptr<const Bits> MaskWriter::change_base(const Bases& bases) {
  const auto near = std::find_if(bases.begin(), bases.end(),
                                 [&](const auto& base) { return is_near(base.get()); });
  const bool is_new = near == bases.end();
  base_ = is_new ? std::make_shared<const Bits>(words_, words_ + count_) : *near;
  touched_.assign(touched_.size(), is_new ? 0 : UINT64_MAX);
  return is_new ? base_ : nullptr;
}

std::shared_ptr<Mask> MaskWriter::mask(const MaskFacts& facts) const {
  SmallVector<Mask::Patch, 1024> patches;
  const uint32_t* base = base_ ? base_->data() : nullptr;
  for (uint32_t block = 0; block < touched_.size(); ++block) {
    uint64_t left = touched_[block];
    if (left == UINT64_MAX && 64 * (block + 1) <= count_ && base)
      left = differing_words(words_ + 64 * block, base + 64 * block);
    for (; left != 0; left &= left - 1) {
      const uint32_t word = 64 * block + lowest_bit(left);
      if (word < count_ && words_[word] != (base ? base[word] : 0)) {
        patches.push_back({word, words_[word]});
      }
    }
  }
  return std::make_shared<Mask>(Mask{base_, {patches.begin(), patches.end()}, facts});
}

}  // namespace constrain
